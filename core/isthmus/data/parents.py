"""Which molecules share a parent structure or a scaffold, worked out from their graphs alone.

Both tests err towards calling two molecules the same, which does a split no harm.
"""

import numpy as np

from isthmus.data.hashing import graph_hashes, mix
from isthmus.data.store import GraphStore
from isthmus.graph import starts_of

_ELEMENT, _CHARGE, _HYDROGENS, _AROMATIC = 0, 3, 4, 7  # Columns of the atoms' categories.
_CARBON, _NEUTRAL = 5, 5
_LIKE_HYDROGEN = (0, 2, 10, 18)  # Deuterium, and Li, Na or K drawn with a bond to the acid.


def parent_groups(molecules: GraphStore) -> np.ndarray:
    """A number for each molecule's largest organic fragment: its skeleton, and its hydrogens when neutral.

    So salts, charge states, tautomers, stereoisomers and isotopic forms of a compound share one.
    """
    atoms, (senders, receivers) = molecules.node_categories, _ends(molecules)
    kept, identity = _parent_atoms(molecules)
    hydrogens = atoms[:, _HYDROGENS].astype(np.int64) - atoms[:, _CHARGE] + _NEUTRAL
    hydrogens += np.bincount(receivers[~kept[senders]], minlength=len(atoms))
    totals = np.bincount(_owners(molecules), hydrogens * kept, len(molecules)).astype(np.int64)
    return _numbered(mix(identity) + totals.view(np.uint64))


def scaffold_groups(molecules: GraphStore, parents: np.ndarray) -> np.ndarray:
    """A number for each parent's rings and the chains between them (Bemis and Murcko, 1996)."""
    kept, _ = _parent_atoms(molecules)
    senders, receivers = _ends(molecules)
    while True:
        inside = kept[senders] & kept[receivers]
        senders, receivers = senders[inside], receivers[inside]
        leaves = kept & (np.bincount(receivers, minlength=len(kept)) < 2)
        if not leaves.any():
            break
        kept &= ~leaves
    colours = molecules.node_categories[:, [_ELEMENT, _AROMATIC]]
    scaffolds = _numbered(_hashes(np.where(kept, _owners(molecules), -1), colours, molecules, len(molecules)))
    # Tautomers can differ in aromaticity, so scaffolds that share a parent are merged.
    count = len(molecules)
    return _numbered(_components(scaffolds, count + _numbered(parents), 2 * count)[scaffolds])


def _parent_atoms(molecules: GraphStore) -> tuple[np.ndarray, np.ndarray]:
    """Which atoms belong to their molecule's parent, and a hash of each parent's skeleton."""
    elements, (senders, receivers) = molecules.node_categories[:, _ELEMENT], _ends(molecules)
    heavy = ~np.isin(elements, _LIKE_HYDROGEN)
    bonds = heavy[senders] & heavy[receivers]
    fragments = _components(senders[bonds], receivers[bonds], len(elements))
    sizes, organic = np.bincount(fragments, heavy), np.bincount(fragments, elements == _CARBON) > 0
    hashes = _hashes(fragments, elements[:, None], molecules, len(sizes))
    owners = np.empty(len(sizes), np.int64)
    owners[fragments] = _owners(molecules)
    ranked = np.lexsort((hashes, sizes, organic, owners))
    best = ranked[np.diff(owners[ranked], append=-1) != 0]
    identity = np.zeros(len(molecules), np.uint64)
    identity[owners[best]] = hashes[best]
    return np.isin(fragments, best), identity


def _hashes(parts: np.ndarray, colours: np.ndarray, molecules: GraphStore, count: int) -> np.ndarray:
    """A hash of each of `count` subgraphs. `parts` has each atom's subgraph, or -1."""
    senders, receivers = _ends(molecules)
    atoms = np.argsort(parts, kind="stable")[(parts < 0).sum() :]
    edges = np.flatnonzero((parts[senders] == parts[receivers]) & (parts[senders] >= 0))
    edges = edges[np.argsort(parts[senders[edges]], kind="stable")]
    n_node, n_edge = (np.bincount(parts[rows], minlength=count) for rows in (atoms, senders[edges]))
    places = np.empty(len(parts), np.int32)
    places[atoms] = np.arange(len(atoms)) - starts_of(n_node).repeat(n_node)
    ends = {"senders": places[senders[edges]], "receivers": places[receivers[edges]]}
    subgraphs = GraphStore.from_arrays(n_node, n_edge, node_categories=colours[atoms], **ends)
    return graph_hashes(subgraphs, np.arange(count))


def _components(senders: np.ndarray, receivers: np.ndarray, nodes: int) -> np.ndarray:
    from scipy.sparse import coo_array, csgraph

    adjacency = coo_array((np.ones(len(senders), bool), (senders, receivers)), (nodes, nodes))
    return csgraph.connected_components(adjacency, directed=False)[1]


def _ends(graphs: GraphStore) -> tuple[np.ndarray, np.ndarray]:
    first = graphs.node_starts.repeat(graphs.n_edge)
    return first + graphs.senders, first + graphs.receivers


def _owners(graphs: GraphStore) -> np.ndarray:
    return np.arange(len(graphs)).repeat(graphs.n_node)


def _numbered(keys: np.ndarray) -> np.ndarray:
    return np.unique(keys, return_inverse=True)[1]
