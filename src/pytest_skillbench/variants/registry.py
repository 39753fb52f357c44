"""Lists the variants, and chooses among them and a project's own."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from pytest_skillbench.model.errors import SetupError, suggestion
from pytest_skillbench.model.variant import Variant
from pytest_skillbench.variants import encoding, front_matter, layout, markdown, python, shell, size

ALL = "all"
ENCODING = "encoding"

_GROUPS = {
    ENCODING: (
        ("crlf", encoding.crlf, "Markdown files have CRLF line ends."),
        ("bom", encoding.bom, "Markdown files start with a byte-order mark."),
        ("blank-lines", encoding.blank_lines, "Markdown files end in blank lines."),
    ),
    "size": (
        ("padding", size.padding, "130 kB of plain prose comes before the body."),
        ("many-files", size.many_files, "30 short notes are added."),
        ("large-file", size.large_file, "A blank picture of 1.1 MB is added."),
    ),
    "layout": (
        ("linked-file", layout.linked_file, "The body is in a linked guide.md."),
        ("deeper-script", layout.deeper_script, "Scripts are one folder deeper."),
    ),
    "markdown": (
        ("tilde-fences", markdown.tilde_fences, "Code is fenced with tildes."),
        ("long-fences", markdown.long_fences, "Fences have one more backtick."),
        ("block-quote", markdown.block_quote, "The body is a block quote."),
        ("for-example", markdown.for_example, '"For example:" comes before each code block.'),
        ("rewrapped", markdown.rewrapped, "Prose is wrapped at 60 columns."),
    ),
    "front-matter": (
        ("key-order", front_matter.key_order, "The keys are in reverse order."),
        ("quoted-values", front_matter.quoted_values, "Plain strings are in double quotes."),
        ("extra-keys", front_matter.extra_keys, "Three descriptive keys are added."),
    ),
    "file-names": (("no-suffix", layout.no_suffix, "Scripts with a #! line have no suffix."),),
    "spelling": (
        ("continued-line", shell.continued_line, "Shell commands go on over several lines."),
        ("full-path", shell.full_path, "Shell commands name an interpreter by its full path."),
        ("import-alias", python.import_alias, "Python modules are imported under an alias."),
        ("renamed-locals", python.renamed_locals, "Python functions' locals have other names."),
    ),
}
BUILT_IN = {
    name: Variant(name, change, description, group)
    for group, rows in _GROUPS.items()
    for name, change, description in rows
}

_HOOK = "pytest_skillbench_variants"
# A name goes into test ids, gates and lists with commas.
_NAME = re.compile(r"[a-z][a-z0-9-]{0,39}")


def choose_variants(
    names: Sequence[str], hook: Callable[[], Iterable[object]] = tuple
) -> tuple[Variant, ...]:
    """The variants of these names, or ``all``. The order is the same however they are typed.

    ``hook`` returns what each of the project's implementations offers.
    """
    known = dict(BUILT_IN)
    for variant in sorted(_own_variants(hook), key=lambda it: it.name):
        if variant.name in known or variant.name == ALL:
            raise SetupError(f"{_HOOK}: the name {variant.name!r} is taken. Choose another.")
        known[variant.name] = variant
    for name in names:
        if name != ALL and name not in known:
            raise SetupError(f"Unknown variant {name!r}. {suggestion(name, [ALL, *known])}")
    return tuple(it for it in known.values() if ALL in names or it.name in names)


def _own_variants(hook: Callable[[], Iterable[object]]) -> Iterator[Variant]:
    try:
        offered = [it for each in hook() for it in (each if isinstance(each, Iterable) else [each])]
    except Exception as error:
        raise SetupError(f"{_HOOK} raised {error!r}. Have it return a list of variants.") from error
    for it in offered:
        if not (
            isinstance(it, Variant) and callable(it.change) and isinstance(it.description, str)
        ):
            remedy = "Return a list of pytest_skillbench.Variant(name, function, description)."
            raise SetupError(f"{_HOOK} gave {it!r}. {remedy}")
        if not isinstance(it.name, str) or not _NAME.fullmatch(it.name):
            remedy = "Use up to 40 lower-case letters, digits and hyphens, a letter first."
            raise SetupError(f"{_HOOK}: {it.name!r} cannot name a variant. {remedy}")
        yield it
