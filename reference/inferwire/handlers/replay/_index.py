"""A prefix tree of the recorded request bodies, with one level for each segment."""

from collections.abc import Iterator

import attrs

from ...credentials import REDACTED
from ._heads import Head
from ._hidden_values import Bindings, Resolver
from ._normalization import NormalizedRequest
from ._responses import RecordedResponse
from ._segments import Segment, SegmentBuilder, make_abstraction


@attrs.frozen
class Context:
    """What distinguishes recorded requests that have the same body."""

    head: Head
    cwd: str | None
    session_id: str | None  # Only one that the application chose, or that a header repeats.


@attrs.define(eq=False)
class Node:
    path: str = ""
    text: str = ""
    key: str = ""
    children: dict[tuple[str, str], "Node"] = attrs.Factory(dict)  # By path and key.
    templates: list["Node"] = attrs.Factory(list)  # The children that have a placeholder.
    responses: dict[Context, list[RecordedResponse]] = attrs.Factory(dict)  # In recorded order.


BodyMatch = tuple[Node, Bindings]


@attrs.frozen
class RequestIndex:
    builder: SegmentBuilder
    root: Node = attrs.Factory(Node)

    def insert_request(self, request: NormalizedRequest) -> Node:
        cached, chain = request.last_segment.get_uncached_chain()
        node: Node = cached or self.root
        for segment in chain:
            is_template = REDACTED in segment.text
            # An ignored pattern could remove the part of a placeholder that makes it unique.
            identity = segment.path, segment.text if is_template else segment.key
            if identity not in node.children:
                node.children[identity] = Node(segment.path, segment.text, segment.key)
                if is_template:
                    node.templates.append(node.children[identity])
            node = segment.cache = node.children[identity]
        return node

    def find_matches(self, request: NormalizedRequest, resolver: Resolver) -> list[BodyMatch]:
        """Return the nodes whose body equals that of `request`, given acceptable hidden values."""
        cached, chain = request.last_segment.get_uncached_chain()
        matches: list[BodyMatch] = cached or [(self.root, {})]
        for segment in chain:
            matches = [
                child_match
                for match in matches
                for child_match in self._match_children(match, segment, request, resolver)
            ]
            if not matches:
                break
            segment.cache = matches
        return matches

    def _match_children(
        self, match: BodyMatch, segment: Segment, request: NormalizedRequest, resolver: Resolver
    ) -> Iterator[BodyMatch]:
        node, bindings = match
        if exact := node.children.get((segment.path, segment.key)):
            yield exact, bindings
        # Both runs may name "/app" for its own reasons, and this run happens to work there.
        abstraction = make_abstraction(request.variables)
        may_have_literal_path = not exact and any(
            f"⟨{n}⟩" in segment.text for n in request.variables
        )
        for child in node.children.values() if may_have_literal_path else node.templates:
            if child is exact or child.path != segment.path:
                continue
            template = abstraction.apply(child.text)
            if (extended := resolver.match_template(template, segment.text, bindings)) is not None:
                yield child, extended
            elif self.builder.ignore:
                rendered = resolver.render_template(template, bindings)
                if self.builder.make_key(rendered) == segment.key:
                    yield child, bindings
