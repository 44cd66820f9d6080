"""The trees that vote are those of the last few fits. Their mean errs less than the newest does."""

from collections.abc import Sequence

import numpy as np

from bodl.learner.trees.forest import Forest, forest_of, no_forest

_SAYS = (4, 3, 2)  # From the newest fit back.


def with_newest(generations: Sequence[Forest], newest: Forest) -> list[Forest]:
    alike = (it for it in generations if np.array_equal(it.classes, newest.classes))
    older = (it._replace(replays=it.replays[:0]) for it in alike)
    return [newest, *older][: len(_SAYS)] if len(newest.classes) else []


def averaged(generations: Sequence[Forest]) -> Forest:
    if not generations:
        return no_forest()
    says = [np.float32(it / sum(_SAYS[: len(generations)])) for it in _SAYS[: len(generations)]]
    tags, firsts = np.unique(np.concatenate([it.tags for it in generations]), return_index=True)
    blanks = np.concatenate([it.blank_row for it in generations]).reshape(-1, 2)[firsts]
    roots, others = [], []
    first_root, first_other = 0, sum(len(it.targets) for it in generations)
    for forest, say in zip(generations, says, strict=True):
        nodes, trees = forest.nodes.copy(), len(forest.targets)
        # Every forest's roots go before all the other nodes.
        children = nodes["child"].astype(np.int64)
        nodes["child"] = children + np.where(children < trees, first_root, first_other - trees)
        if len(forest.tags):
            columns = tags.searchsorted(forest.tags)[nodes["place"] // 2]
            nodes["place"] = 2 * columns + nodes["place"] % 2
        nodes["score"] *= say
        roots.append(nodes[:trees])
        others.append(nodes[trees:])
        first_root, first_other = first_root + trees, first_other + len(nodes) - trees
    return forest_of(
        max(it.depth for it in generations),
        nodes=np.concatenate(roots + others),
        targets=np.concatenate([it.targets for it in generations]),
        classes=generations[0].classes,
        biases=np.add.reduce([it.biases * say for it, say in zip(generations, says, strict=True)]),
        tags=tags,
        blank_row=blanks.ravel(),
        replays=generations[0].replays,
    )
