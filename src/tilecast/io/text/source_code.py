"""What programs put around their numbers: comments, declarations and the calls in a repr.

All of it is removed, and each number stays on its line. A size or a type that was declared must
agree with the numbers.
"""

import math
import re
from itertools import accumulate
from typing import NamedTuple

from tilecast.errors import FileError
from tilecast.io.options import spell_option
from tilecast.io.text.headings import is_title
from tilecast.io.text.lines import TextFile, either, is_list, line_at, numbered_lines

_ENDS = 4000  # characters at either end of the text, in which a declaration or a dtype may stand
# A mark may touch a number. After other words it is part of a path or an address.
_COMMENT = re.compile(
    r"(?P<c>/(?<![g-wyG-WY][a-zA-Z]/)(?<![a-zA-Z][g-wyG-WY]/)(?:\*(?s:.*?)(?:\*/|\Z)|(?<!:/)/.*))"
    r"|(?P<word>#(?:(?<!\S#)|(?<=[\da-fA-F]#)(?= |[a-f]*[g-z]))[^\s,;|\"]*)(?P<rest>.*)"
)
_PROSE = re.compile(r" +(?!nan|inf)[^\W\d]", re.IGNORECASE)
_PLAIN_COMMENT = re.compile(r"^#+ *[a-zA-Z][a-z]", re.MULTILINE)
_CONDITIONAL = re.compile(r"^[ \t]*#[ \t]*(?:if|ifdef|ifndef|elif|else)\b", re.MULTILINE)
_DEFINE = re.compile(r"#\s*define\s+(\w+)\s+\(?(\d{1,18})[uUlL]*\)?[ \t]*(?:$|/[/*])", re.MULTILINE)
_CONSTANT = re.compile(
    r"^[ \t]*(?:(?:static|inline) +)*const(?:expr)? [\w: ]{1,40} (\w+) *= *(\d{1,18})[uUlL]*;",
    re.MULTILINE,
)

# These describe an array and hold none of its values.
_KEYWORD = (
    r"(?:shape|size|dtype|device|requires_grad|grad_fn|format|flags|place|stop_gradient|weak_type)"
    r" ?= ?(?:\[[\d, ]*\]|[^\s,()\[\]]*(?:\([^()]*\))?)"
)
_CALL = re.compile(
    r"(?<![\w.])((?:Parameter containing:\s*)?(?:np\.|numpy\.|torch\.)?"
    r"(?:[aA]rray|[tT]ensor|matrix|(?:b?float|u?int)\d+)\("
    rf"(?:{_KEYWORD},\s*)*(?:value=)?)([^()=]+)((?:,\s*{_KEYWORD})*\))"
)
_PRINTED_SHAPE = re.compile(r"[(,]\s*(?:shape|size) ?= ?[\[(]([\d, ]{1,80})[\])]")
_TUPLE = re.compile(r"(\s*)\(([^()]*,\s[^()]*)\)\s*")  # (1,5) is a spreadsheet's -1.5

_LIST_START = re.compile(
    r"^[ \t]*([A-Za-z_][^\n={]{0,200}?(?:[=:]\s*|(?=\{)))?(?=[\[{])", re.MULTILINE
)
_BRACKETED = re.compile(r"\[[\w ()*+/-]*\]|<[\w :,*]*>|\(\d+\)")
_NAMES = re.compile(r"(?:(?!nan\b|inf\b)[A-Za-z_][\w.]*(?![\w.])|[\s*&:=()])*", re.IGNORECASE)
_SIZE = re.compile(r"\[([^\[\]]*)\]|array<[\w :]*,([\w *]*)>")
_INTEGER = re.compile(r"[\s,{](-?\d{1,30})(?=[\s,}])")
_VARIABLE = re.compile(r"\b\w+\s*(?:\[[^\[\]]*\]\s*)*[=:]?\s*\Z")
_C_INTEGER = re.compile(
    r"\b(?:_*(?:u?int|[usi])(4|8|16|32|64)(?:_t)?|(?:(?:un)?signed )?u?(char|short|long|int)"
    r"|(?:un)?signed)\b",
    re.IGNORECASE,
)
_C_BITS = {"char": 8, "short": 16, "int": 32}
_C_FLOAT = re.compile(r"\b_*(?:half|double|\w*float\w*|fp16|bf16)\b", re.IGNORECASE)
_PRINTED_INTEGER = re.compile(
    r"(?:\bdtype ?[=:] ?'?(?:\w+\.)?|\bformat=|\bnp\.)((?:u?int|[su])(\d\d?)|[<>|][iu]\d)",
    re.IGNORECASE,
)
_CAST = re.compile(r"\((?:half|float|double)\)(?= ?[-+.\d])")
_FLOAT_SUFFIX = re.compile(r"(?<![\w.])(\d+e\d+)f\b", re.IGNORECASE)
_OCTAL = re.compile(r"0(?<![\w.]0)(?<![ep][+-]0)0*[1-9]\d*[ul]*(?![\w.])", re.IGNORECASE)


class DeclaredType(NamedTuple):
    name: str
    line: int
    integer_bits: int | None  # None for a float; 64 if the width is not known


class Declaration(NamedTuple):
    type: DeclaredType | None
    wrong_size: FileError | None  # raised last, since a stray word is a better explanation


def without_source_code(file: TextFile, text: str) -> tuple[str, Declaration]:
    """Leaves only titles, cells and brackets."""
    head, text = text[:_ENDS], _without_comments(file, text)
    declared = _printed_type(head, 0) or _printed_type(text, len(text) - _ENDS)
    shapes = _PRINTED_SHAPE.findall(text[:_ENDS]) or _PRINTED_SHAPE.findall(text[-_ENDS:])
    for _ in range(2):  # array([np.float32(1.0)])
        if "(" in text:
            text = _CALL.sub(lambda call: _line_ends(call[1]) + call[2] + _line_ends(call[3]), text)
    if items := _TUPLE.fullmatch(text):
        text = f"{items[1]}[{items[2]}]"

    constants = dict(_DEFINE.findall(head))
    if (brace := text.find("{", 0, _ENDS)) >= 0:
        constants |= _CONSTANT.findall(text, 0, brace)
        text = _CONSTANT.sub("", text[:brace]) + text[brace:]
    start = _LIST_START.search(text, 0, _ENDS)
    is_c, wrong_size = False, None
    if start and _NAMES.fullmatch(_BRACKETED.sub(" ", start[1] or "")):
        above, numbers = text[: start.end()], text[start.end() :]
        if is_list(numbers):
            _refuse_data_above(file, text[: start.start()])
            text, is_c = _line_ends(above) + numbers, numbers.startswith("{")
            line = line_at(above, len(above.rstrip()))
            is_one_list = _check_brackets(file, text, line, has_name=bool(start[1]))
            declared = _type_above(above, line, is_c) or declared
            if is_c:
                sizes = _c_sizes(above.strip().split("\n")[-1], constants)
                wrong_size = _wrong_size(file, text, line, sizes)
            elif shapes and is_one_list:
                sizes = [int(size) for size in re.findall(r"\d+", shapes[0])]
                wrong_size = _wrong_size(file, text, line, sizes)
    if is_c and file.options.text_as != "hex":
        text = _plain_literals(file, text)
        if declared:
            _refuse_wrapped(file, text, declared)
    elif declared and re.search(r"\d\.", text):  # a title may name the type of other data
        declared = None
    return text, Declaration(declared, wrong_size)


def check_declared_type(file: TextFile, declared: DeclaredType | None, notation: str) -> None:
    """Decimals are read as values and hex as codes, which the declared type may contradict."""
    fmt = file.format
    if declared is None or fmt is None or file.options.text_as is not None:
        return
    advice = either("text_as", "codes", "values")
    if declared.integer_bits is None:
        is_doubtful, meaning = notation != "values", "values rather than codes"
    elif notation == "values":
        is_doubtful, meaning = not fmt.is_integer, "codes rather than values"
    else:
        is_doubtful = declared.integer_bits < fmt.bits and not file.has_only_elements
        meaning = "a dump of the bytes"
        advice = (
            f"convert it to a raw file, reading it as u{declared.integer_bits}, or if every word "
            f"is an element say {spell_option('text_as', 'codes')}"
        )
    if is_doubtful:
        raise file.error(
            declared.line,
            f"the numbers are declared as {declared.name}, so they may be {meaning} of {fmt}; "
            + advice,
        )


def _without_comments(file: TextFile, text: str) -> str:
    braces = text.find("{")
    if braces >= 0 and (found := _CONDITIONAL.search(text, braces, max(text.rfind("}"), 0))):
        raise file.error(
            line_at(text, found.start()),
            f"{found[0].strip()!r} decides which values count; run the preprocessor first",
        )
    last_mark = max(text.rfind("#"), text.rfind("/"))
    if last_mark < 0:
        return text
    stop = text.find("\n", last_mark) + 1 or len(text)
    has_comments = bool(_PLAIN_COMMENT.search(text, 0, stop))

    def replacement(found: re.Match[str]) -> str:
        comment, word = found[0], found["word"]
        if comment.strip("#/* \t") == "...":  # it stands for values that were left out
            return " ..., " if braces >= 0 else " ... "
        if comment.startswith("/*"):
            return (_line_ends(comment) or " ") if comment[2:].endswith("*/") else comment
        if word is None:
            return ""
        # Among comments, #### is a ruler, unless it is as short as a cell and stands above data.
        is_above_data = 3 < len(word) < 8 and not text.startswith("\n#", found.end())
        return comment if _is_cell(word, found["rest"], has_comments and not is_above_data) else ""

    return _COMMENT.sub(replacement, text[:stop]) + text[stop:]


def _is_cell(word: str, rest: str, may_be_ruler: bool) -> bool:
    """Whether a word that starts with # is a spreadsheet's cell rather than a comment.

    In any language, an error such as #N/A is one word in capitals, or ends in ! or ?. A cell that
    is too narrow for its number is filled with ####.
    """
    if word == "#":
        return rest.startswith((",", ";", "|"))  # the heading of an index
    is_capitals = word.replace("\N{REPLACEMENT CHARACTER}/", "A/").isupper()
    if _PROSE.match(rest) and not (is_capitals and ("/" in word or word[-1] in "!?")):
        return False
    if not word.strip("#"):
        return len(word) > 2 and (bool(rest.strip()) or not may_be_ruler)
    return is_capitals or word.endswith(("!", "?")) or word.lower() in ("#n/a", "#error")


def _line_ends(removed: str) -> str:
    return "\n" * removed.count("\n")


def _refuse_data_above(file: TextFile, above: str) -> None:
    for number, line in enumerate(above.split("\n"), 1):
        if line.strip() and not is_title([line.strip()], 2, [], is_hex=False):
            raise file.error(
                number,
                f"{line.strip()!r:.60} may be data, and stands above a list; "
                f"say {spell_option('skip_rows', number)} to leave it out",
            )


def _check_brackets(file: TextFile, text: str, line: int, has_name: bool) -> bool:
    """Returns whether the text is one list, rather than a list on each line."""
    steps = (1 if bracket in "[{" else -1 for bracket in re.findall(r"[\[\]{}]", text))
    depths = list(accumulate(steps))
    # Skipped rows may have held an opening bracket.
    if depths[-1] > 0 or (min(depths) < 0 and not file.options.skip_rows):
        raise file.error(line, "the brackets of this list do not match, so it may be cut short")
    deepest = {b for a, b, c in zip([0, *depths], depths, depths[1:], strict=False) if a < b > c}
    if depths.count(0) > 1 and (has_name or len(deepest) > 1):  # a shape above its array, perhaps
        raise file.error(
            line,
            "more lists follow this one, and are not rows like it; keep one array per file, or say "
            f"{spell_option('skip_rows', line)} if the line is a title",
        )
    return depths.count(0) == 1


def _printed_type(text: str, start: int) -> DeclaredType | None:
    found = _PRINTED_INTEGER.search(text, start)
    return found and DeclaredType(found[1], line_at(text, found.start()), int(found[2] or 64))


def _type_above(above: str, line: int, is_c: bool) -> DeclaredType | None:
    """The nearest type above a list. Outside C, a word such as "long" is only prose."""
    for words in reversed((_VARIABLE.sub("", above) if is_c else above).split("\n")):
        if is_c and (found := _C_FLOAT.search(words)):
            return DeclaredType(found[0], line, None)
        if (found := _C_INTEGER.search(words)) and (is_c or found[1]):
            return DeclaredType(found[0], line, int(found[1] or _C_BITS.get(found[2], 64)))
    return None


def _c_sizes(declaration: str, constants: dict[str, str]) -> list[int | None]:
    """The sizes in x[2][N * 4]. One that is empty is 0, and one that cannot be worked out None."""

    def value(factor: str) -> int:
        return int(constants.get(factor.strip(), factor).strip(" uUlL"), 0)

    sizes: list[int | None] = []
    for size in map("".join, _SIZE.findall(declaration)):
        terms = size.split("+") if size else []
        try:
            sizes.append(sum(math.prod(map(value, term.split("*"))) for term in terms))
        except ValueError:
            sizes.append(None)
    return sizes


def _refuse_wrapped(file: TextFile, text: str, declared: DeclaredType) -> None:
    """C wraps a number that its integer type cannot hold, which a wider type would not show."""
    bits = declared.integer_bits
    if bits is None or (file.format is not None and file.format.bits <= bits):
        return
    low = 0 if declared.name.lower().lstrip("_").startswith("u") else -(1 << bits - 1)
    for word in dict.fromkeys(_INTEGER.findall(text)):
        if not low <= int(word) < low + (1 << bits):
            raise file.error(declared.line, f"{word} does not fit the type {declared.name}")


def _wrong_size(file: TextFile, text: str, line: int, sizes: list[int | None]) -> FileError | None:
    """C would fill a short list with zeros, but it is as likely to be an incomplete copy."""
    if not sizes:
        return None
    widths = [len(row.replace(",", " ").split()) for _, row in numbered_lines(text)]
    count, known = sum(widths), math.prod(filter(None, sizes))
    fits = count == known if all(sizes) else count % known == 0
    if None in sizes and count == 1:  # x[N] = {0}
        fits = False
    if len(sizes) > 1 and len(widths) > 1:
        fits &= len(set(widths)) == 1 and widths[0] % (sizes[-1] or 1) == 0
    if fits:
        return None
    spelled = "".join(f"[{'?' if size is None else size or ''}]" for size in sizes)
    rows = f" in {len(widths):,} rows" if len(widths) > 1 else ""
    return file.error(
        line,
        f"the array is declared with the size {spelled}, but lists {count:,} elements{rows}; "
        "write out every element, or correct the size",
    )


def _plain_literals(file: TextFile, text: str) -> str:
    """Removes the casts and suffixes that have a meaning only in C."""
    if octal := _OCTAL.search(text):
        raise file.error(
            line_at(text, octal.start()),
            f"{octal[0]!r:.60} is octal in C; write it in decimal or hex",
        )
    text = _CAST.sub("", text)
    if (fmt := file.format) and fmt.is_integer:  # a cast to another type may change the value
        text = text.replace(f"({'uint' if fmt.min == 0 else 'int'}{fmt.bits}_t)", "")
    return _FLOAT_SUFFIX.sub(r"\1", text)  # anywhere else, 1e5f may be a hex code
