"""What programs put around their numbers: comments, declarations and the calls in a repr."""

import re

from tilecast.errors import FileError
from tilecast.formats import Format
from tilecast.io.containers.text.titles import is_title
from tilecast.io.options import ReadOptions
from tilecast.placement.options import spell_option

_COMMENT = re.compile(
    r"(?<![A-Za-z]{2})/\*(?s:.*?)(?:\*/|\Z)|(?<![^\s,;{}\[\]])//.*|(?<!\S)(#[^\s,;|\"]*)(.*)"
)
_PROSE = re.compile(r" +(?!nan|inf)[^\W\d]", re.IGNORECASE)
_PLAIN_COMMENT = re.compile(r"^#+ *[a-zA-Z][a-z]", re.MULTILINE)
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
_DECLARATION = re.compile(r"\s*([A-Za-z_][^\n={]{0,200}?)(?:[=:]\s*(?=[\[{])|(?=\{))")
_SIZES = re.compile(r"\[[\w *+]*\]|<[\w :,]*>|\(\d+\)")
_NAMES = re.compile(r"(?:(?!nan\b|inf\b)[A-Za-z_][\w.]*(?![\w.])|[ \t*&:()])+", re.IGNORECASE)
_TUPLE = re.compile(r"(\s*)\(([^()]*,\s[^()]*)\)\s*")  # (1,5) is a spreadsheet's -1.5
_CAST = re.compile(r"\((?:half|float|double)\)(?= ?[-+.\d])")
_FLOAT_SUFFIX = re.compile(r"(?<![\w.])(\d+e\d+)f\b", re.IGNORECASE)
_OCTAL = re.compile(r"(?<![\w.])(?<![ep][+-])0+[1-9]\d*[ul]*(?![\w.])", re.IGNORECASE)
_HEX_INTEGER = re.compile(r"0[xX][\da-fA-F]+(?![\da-fA-F.pP])")
_CONDITIONAL = re.compile(r"^[ \t]*#[ \t]*(?:if|ifdef|ifndef|elif|else)\b", re.MULTILINE)
_LIST_BELOW = re.compile(r"^[ \t]*[\[{]", re.MULTILINE)
_BRACKETED = re.compile(r"\s*[\[{]")
_UNSIGNED = {8: "char", 16: "short", 32: "int", 64: "long"}
_ENDS = 400  # characters, which hold a declaration or a dtype


def is_list(text: str) -> bool:
    return bool(_BRACKETED.match(text)) and text.rstrip(" \t\n;").endswith(("]", "}"))


def without_code(name: str, text: str, fmt: Format | None, options: ReadOptions) -> str:
    """Only cells and brackets remain, each on the line where it stood."""
    if options.skip_rows and options.column is None and ("[" in text or "{" in text):
        *skipped, text = text.split("\n", options.skip_rows)
        text = "\n" * len(skipped) + text * (len(skipped) == options.skip_rows)
    _refuse_conditionals(name, text)
    text = _without_comments(text)
    ends = f"{text[:_ENDS]} {text[-_ENDS:]}"
    for _ in range(2):  # array([np.float32(1.0)])
        if "(" in text:
            text = _CALL.sub(lambda call: _lines(call[1]) + call[2] + _lines(call[3]), text)
    if items := _TUPLE.fullmatch(text):
        text = f"{items[1]}[{items[2]}]"
    declaration = _DECLARATION.match(text)
    if declaration and _NAMES.fullmatch(_SIZES.sub(" ", declaration[1])):
        rest = _lines(declaration[0]) + text[declaration.end() :]
        text = rest if is_list(rest) else text
    text = _without_title(name, text)
    if is_list(text) and options.text_as is None and fmt is not None:
        _refuse_declared_type(name, ends, fmt, has_hex=bool(_HEX_INTEGER.search(text)))
    if is_list(text) and text.lstrip().startswith("{") and options.text_as != "hex":
        if octal := _OCTAL.search(text):
            line = text.count("\n", 0, octal.start()) + 1
            raise FileError(
                f"{name}, line {line}: {octal[0]!r:.60} is octal in C; write it in decimal or hex"
            )
        text = _CAST.sub("", text) if "(" in text else text
        if fmt is not None and fmt.is_integer:  # a cast to another type may change the value
            text = text.replace(f"({'u' * (fmt.min == 0)}int{fmt.bits}_t)", "")
        text = _FLOAT_SUFFIX.sub(r"\1", text)  # anywhere else, 1e5f may be a hex code
    return text


def _refuse_conditionals(name: str, text: str) -> None:
    start = text.find("{")
    if start >= 0 and (found := _CONDITIONAL.search(text, start, max(text.rfind("}"), 0))):
        line = text.count("\n", 0, found.start()) + 1
        raise FileError(
            f"{name}, line {line}: {found[0].strip()!r} decides which values count; "
            "run the preprocessor first"
        )


def _without_title(name: str, text: str) -> str:
    """Above a printed list."""
    found = _LIST_BELOW.search(text, 0, _ENDS * 10)
    if found is None or is_list(text) or not is_list(text[found.start() :]):
        return text
    above = text[: found.start()]
    for number, line in enumerate(above.split("\n"), 1):
        if line.strip() and not is_title([line.strip()], 2, [], False):
            raise FileError(
                f"{name}, line {number}: {line.strip()!r:.60} may be data, and stands above a "
                f"list; say {spell_option('skip_rows', number)} to leave it out"
            )
    return _lines(above) + text[found.start() :]


def _lines(removed: str) -> str:
    return "\n" * removed.count("\n")


def _without_comments(text: str) -> str:
    # Looking for one character is many times quicker than any other search.
    last_mark = max(text.rfind("#"), text.rfind("/"))
    if last_mark < 0:
        return text
    stop = text.find("\n", last_mark) + 1 or len(text)
    has_comments = bool(_PLAIN_COMMENT.search(text, 0, stop))

    def replacement(found: re.Match[str]) -> str:
        if found[0].startswith("/*"):
            return _lines(found[0]) or " " if found[0][2:].endswith("*/") else found[0]
        if not found[1]:
            return ""
        is_above_data = 3 < len(found[1]) < 8 and not text.startswith("\n#", found.end())
        return found[0] if _is_cell(found[1], found[2], has_comments and not is_above_data) else ""

    return _COMMENT.sub(replacement, text[:stop]) + text[stop:]


def _is_cell(word: str, rest: str, may_be_ruler: bool) -> bool:
    """In any language, a spreadsheet's error is one word in capitals, or ends in ! or ?.

    It also fills a narrow cell with ####. Among comments that is a ruler, unless it is as short
    as a cell and stands directly above data.
    """
    if word == "#":
        return rest.startswith((",", ";", "|"))  # the heading of an index
    if _PROSE.match(rest) and not (word.isupper() and ("/" in word or word[-1] in "!?")):
        return False
    if not word.strip("#"):
        return len(word) > 2 and (bool(rest.strip()) or not may_be_ruler)
    return word.isupper() or word.endswith(("!", "?")) or word.lower() in ("#n/a", "#error")


def _refuse_declared_type(name: str, ends: str, fmt: Format, has_hex: bool) -> None:
    """Decimals are read as values and hex as codes, which a declaration may contradict."""
    unsigned = rf"\b(?:uint{fmt.bits}(?:_t)?|unsigned {_UNSIGNED.get(fmt.bits)})\b"
    declared = re.search(r"\b(?:half|float|double)(?= +\w+ *\[)" if has_hex else unsigned, ends)
    if declared and not fmt.is_integer:
        meaning = "values" if has_hex else "codes"
        raise FileError(
            f"{name} is declared as {declared[0]}, so its numbers may be {meaning} of {fmt}; say "
            f"{spell_option('text_as', 'codes')} or {spell_option('text_as', 'values')}"
        )
