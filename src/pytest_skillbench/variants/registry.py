"""Lists the variants, and chooses among them and a project's own."""

import re
from collections.abc import Iterable, Sequence

from pytest_skillbench.model.errors import SetupError, suggestion
from pytest_skillbench.model.variant import Variant
from pytest_skillbench.variants import saving

ALL = "all"
ENCODING = "encoding"

_GROUPS = {
    ENCODING: (
        ("crlf", saving.crlf, "Markdown files have CRLF line ends."),
        ("bom", saving.bom, "Markdown files start with a byte-order mark."),
        ("blank-lines", saving.blank_lines, "Markdown files end in blank lines."),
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


def choose_variants(names: Sequence[str], offered: Iterable[object] = ()) -> tuple[Variant, ...]:
    """The variants of these names, or ``all``. The order is the same however they are typed.

    ``offered`` is what each implementation of the hook returned.
    """
    known = dict(BUILT_IN)
    for variant in sorted(_own_variants(offered), key=lambda it: it.name):
        if variant.name in known or variant.name == ALL:
            raise SetupError(f"{_HOOK}: the name {variant.name!r} is taken. Choose another.")
        known[variant.name] = variant
    for name in names:
        if name != ALL and name not in known:
            raise SetupError(f"Unknown variant {name!r}. {suggestion(name, [ALL, *known])}")
    return tuple(it for it in known.values() if ALL in names or it.name in names)


def _own_variants(offered: Iterable[object]) -> Iterable[Variant]:
    for returned in offered:
        for it in returned if isinstance(returned, Iterable) else [returned]:
            if not isinstance(it, Variant) or not callable(it.change):
                remedy = "Return a list of pytest_skillbench.Variant(name, function)."
                raise SetupError(f"{_HOOK} gave {it!r}. {remedy}")
            if not isinstance(it.name, str) or not _NAME.fullmatch(it.name):
                remedy = "Use up to 40 lower-case letters, digits and hyphens, a letter first."
                raise SetupError(f"{_HOOK}: {it.name!r} cannot name a variant. {remedy}")
            yield it
