"""Changes each field of each row of the rule tables, and expects a test to notice.

    python tests/tables/mutate.py [MODULE ...]

A kernel and its exact twin read the same tables, so comparing the two cannot find a wrong row. The
tests beside this file can. They run in a copy of the tree, which has no data from outside it.
"""

import ast
import compileall
import dataclasses
import enum
import importlib
import os
import pickle
import re
import shutil
import sys
import tempfile
import traceback
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# Module, the names of its tables, and the tests that judge them.
TABLES = (
    ("formats.catalog", r"(?!.*FORMATS).*", "test_element_types.py -k element_type_"),
    ("formats.hif8", "PREFIXES|NAN|INFINITY|HiF8Format", "test_element_types.py -k hif8"),
    ("formats.blocks", r"MX\w+|NVFP4|HIF4|MICRO_SPANS", "test_block_formats.py"),
    ("plans.blocks", "SCALE_RULES", "test_block_formats.py -k rule"),
    ("control", "PTO|OCP|ASCEND|Flags|_OTHER_NAMES", "test_control.py"),
    ("pto.fields", "_NUMBERINGS", "test_control.py -k numbering"),
    ("plans.prequant", "_MODES|RELU_NAMES", "test_prequant_modes.py"),
    ("plans.ascend.blocks", "MX_SOURCES|MX_ALGORITHMS", "test_operators.py -k pto_mx"),
    ("ascend.mx", "_TARGETS|_ROUND_MODES", "test_operators.py -k dynamic_mx"),
    ("plans.ascend.affine", r"_QUANTIZE\w+", "test_operators.py -k quantized_types"),
    ("ascend.dynamic_blocks", "_OFFERS|_HIF8_MAXIMA", "test_operators.py -k dynamic_block"),
    ("plans.ascend.vector", "_TDIV_TYPES", "test_operators.py -k tdiv"),
    ("plans.ascend.fixpipe", r"_WITH\w+", "test_operators.py -k fixpipe"),
    ("ascend.matmul.combinations", "COMBINATIONS", "test_matmul_types.py"),
    ("plans.ascend.casts", "_FIVE|_BOTH|_ONLY_950", "test_casts.py -k test_cast_"),
    ("plans.ascend.tcvt", "_BOTH|_ONLY|WRAPPING|_STAGES", "test_casts.py -k test_tcvt_"),
)


def others(value, column):
    """What `value` is changed to. `column` has the values that stand in such a place."""
    if isinstance(value, enum.Enum):
        return [x for x in type(value) if x is not value] + [None] * (None in column)
    if isinstance(value, int):
        return [not value] if isinstance(value, bool) else [value + 1]
    if isinstance(value, str) and len(words := value.split()) > 1:
        return [" ".join(fewer) for fewer in others(tuple(words), [])]
    if isinstance(value, tuple):
        extra = [x for row in column for x in row if x not in value][:1]
        return [value[:i] + value[i + 1 :] for i in range(len(value))] + [
            (*value, x) for x in extra
        ]
    kind = object if value is None else type(value).__mro__[-2]
    return [x for x in column if isinstance(x, kind) and x != value][:1]


def cells(node, namespace):
    """Each node that is a row's field or a plain entry: with the field's name, and the value."""
    if isinstance(node, ast.Call):
        kind = namespace.get(getattr(node.func, "id", None))
        if dataclasses.is_dataclass(kind) or hasattr(kind, "_fields"):
            row = eval(ast.unparse(node), namespace)
            names = (
                row._fields if isinstance(row, tuple) else [x.name for x in dataclasses.fields(row)]
            )
            yield from ((node, name, getattr(row, name)) for name in names)
        else:
            yield from (cell for x in node.args for cell in cells(x, namespace))
    elif isinstance(node, ast.Constant | ast.Name | ast.Attribute | ast.JoinedStr | ast.UnaryOp):
        yield node, None, eval(ast.unparse(node), namespace)
    elif isinstance(node, ast.DictComp):
        yield from cells(node.generators[0].iter, namespace)
    elif isinstance(node, ast.Assign | ast.AnnAssign):
        yield from cells(node.value, namespace)
    elif isinstance(node, ast.ClassDef):
        for member in (x for x in node.body if isinstance(x, ast.Assign)):
            yield from cells(member, namespace)
    else:
        yield from (cell for x in ast.iter_child_nodes(node) for cell in cells(x, namespace))


def name_of(statement):
    target = getattr(statement, "targets", [getattr(statement, "target", None)])[0]
    return statement.name if isinstance(statement, ast.ClassDef) else getattr(target, "id", "")


def mutants(module_name, pattern):
    """For each: the module's file, its changed text, and what changed."""
    module = importlib.import_module(f"tilecast.{module_name}")
    lines = Path(module.__file__).read_text().splitlines(keepends=True)
    tables = [x for x in ast.parse("".join(lines)).body if re.fullmatch(pattern, name_of(x) or " ")]
    found = [cell for table in tables if name_of(table) for cell in cells(table, vars(module))]
    assert found, f"{module_name} has no table {pattern}"
    for node, field, value in found:
        column = [x for _, name, x in found if name == field]
        if isinstance(value, tuple):
            column = [x for x in column if isinstance(x, tuple)]
        for other in others(value, column):
            new = f"__import__('pickle').loads({pickle.dumps(other)!r})"
            if module_name == "control" and isinstance(other, enum.Enum):
                new = f"{type(other).__name__}.{other.name}"
            if field is not None:
                is_tuple = issubclass(vars(module)[node.func.id], tuple)
                change = "type(x)._replace" if is_tuple else "__import__('dataclasses').replace"
                new = f"(lambda x: {change}(x, {field}={new}))({ast.unparse(node)})"
            before = "".join(lines[: node.lineno - 1]) + lines[node.lineno - 1][: node.col_offset]
            after = lines[node.end_lineno - 1][node.end_col_offset :]
            text = before + new + after + "".join(lines[node.end_lineno :])
            yield module.__file__, text, f"line {node.lineno}: {field or ''} {value!r} to {other!r}"


def in_child(work):
    """Each child imports the package afresh, and shares what this process has imported."""
    if (child := os.fork()) == 0:
        try:
            os._exit(work() or 0)
        except BaseException:
            traceback.print_exc()
            os._exit(99)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def passes(judge):
    import pytest

    def work():
        quiet = os.open(os.devnull, os.O_WRONLY)
        os.dup2(quiet, 1), os.dup2(quiet, 2)
        options = "-x --tb=no --assert=plain --noconftest -p no:cacheprovider"
        return int(pytest.main(f"tests/tables/{judge} {options}".split()))

    return in_child(work) == 0


def imports(module):
    def work():
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        importlib.import_module(f"tilecast.{module}")

    return in_child(work) == 0


def run_table(module, pattern, judge):
    listed = Path("mutants.pickle")

    def list_mutants():
        listed.write_bytes(pickle.dumps([*mutants(module, pattern)]))

    assert in_child(list_mutants) == 0
    assert passes(judge), f"{judge} fails with no mutation"
    counts = Counter()
    for file, text, change in pickle.loads(listed.read_bytes()):
        path, original = Path(file), Path(file).read_text()
        Path(importlib.util.cache_from_source(file)).unlink(missing_ok=True)
        path.write_text(text)
        if passes(judge):
            print(f"  not noticed in {module}, {change}")
            counts["not noticed"] += 1
        else:
            counts["fail a test" if imports(module) else "fail on import"] += 1
        path.write_text(original)
    compileall.compile_file(file, quiet=1)
    print(f"{module}: {counts.total()} mutants, {dict(counts)}", flush=True)
    return counts


def main(wanted):
    for shared_by_children in ("numpy", "ml_dtypes", "en_dtypes", "pytest"):
        importlib.import_module(shared_by_children)
    os.environ.update(TILECAST_ENGINE="numpy", PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    with tempfile.TemporaryDirectory() as folder:
        tree = Path(folder) / "tree"
        for part in ("src", "tests"):
            shutil.copytree(ROOT / part, tree / part)
        shutil.copy(ROOT / "pyproject.toml", tree)
        compileall.compile_dir(tree / "src", quiet=1)
        os.chdir(tree)
        sys.path.insert(0, str(tree / "src"))
        sys.dont_write_bytecode = True
        chosen = [row for row in TABLES if not wanted or any(part in row[0] for part in wanted)]
        counts = sum((run_table(*row) for row in chosen), Counter())
        os.chdir(ROOT)
    print(f"in all: {counts.total()} mutants, {dict(counts)}")
    return 1 if counts["not noticed"] else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
