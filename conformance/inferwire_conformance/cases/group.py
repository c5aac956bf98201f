"""Decorators that declare cases. Users' baselines store case ids, so an id must never change."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypedDict, TypeVar, Unpack

from ..harness import Case, EnvironmentFactory

_Script = TypeVar("_Script", bound=Callable[..., Awaitable[None]])


class _Options(TypedDict, total=False):
    """The optional fields of `Case`, with `needs` as a space-separated string."""

    needs: str
    violates_spec: bool
    slow: bool
    long: bool
    needs_new_process: bool
    environment: EnvironmentFactory
    since: str


class CaseGroup:
    """The cases of one module. `defaults` apply to each case that does not override them."""

    def __init__(self, **defaults: Unpack[_Options]) -> None:
        self.cases: list[Case] = []
        self._defaults = defaults

    def case(
        self, case_id: str, rules: str, title: str, **options: Unpack[_Options]
    ) -> Callable[[_Script], _Script]:
        """Declare one case. `rules` is space-separated; checks default to the first rule."""
        return self.parametrize(case_id, rules, "{}", {"": (title,)}, **options)

    def parametrize(
        self,
        id_prefix: str,
        rules: str,
        title: str,
        rows: Mapping[str, tuple[Any, ...]],
        **options: Unpack[_Options],
    ) -> Callable[[_Script], _Script]:
        """Declare one case per row.

        A row's key is the suffix of the case id. Its value is the text for `{}` in `title`,
        followed by the script's arguments.
        """
        fields: dict[str, Any] = {**self._defaults, **options}
        fields["needs"] = frozenset(fields.get("needs", "").split())

        def declare(script: _Script) -> _Script:
            for suffix, (title_text, *arguments) in rows.items():
                case = Case(
                    f"{id_prefix}-{suffix}".rstrip("-"),
                    title.format(title_text),
                    tuple(rules.split()),
                    lambda context, arguments=arguments: script(context, *arguments),  # type: ignore[misc]
                    **fields,
                )
                self.cases.append(case)
            return script

        return declare
