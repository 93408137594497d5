"""The Open Graph Benchmark's own featuriser and loaders, on the files that Isthmus reads."""

import os
import sys
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np

from isthmus_bench.job import Job, Task
from isthmus_bench.summaries import graph_outputs


def featurization(job: Job) -> Task:
    _stay_offline()
    from ogb.utils import smiles2graph
    from rdkit import Chem

    smiles = Path(job.settings["file"]).read_text().split()[1:]

    def run() -> list[dict[str, Any]]:
        molecules = map(Chem.MolFromSmiles, smiles)
        return [smiles2graph(Chem.MolToSmiles(each)) for each in molecules if each is not None]

    return Task(run, lambda graphs: _outputs(graphs, []), "canonical SMILES and smiles2graph in a loop")


def loading(job: Job) -> Task:
    _stay_offline()
    os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"  # Its cache is a pickle, which it wrote itself.
    from ogb import graphproppred

    name, first, pyg = (job.settings[key] for key in ("name", "first", "pyg"))
    loader = graphproppred.PygGraphPropPredDataset if pyg else graphproppred.GraphPropPredDataset

    def new_root() -> str:
        """It writes its cache beside the raw files, so it gets a folder of its own that links to them."""
        folder = Path(mkdtemp(dir=job.folder), name.replace("-", "_"))
        (folder / "processed").mkdir(parents=True)
        for part in ("raw", "split"):
            (folder / part).symlink_to(Path(job.settings["source"], part))
        (folder / "RELEASE_v1.txt").touch()
        return str(folder.parent)

    root = new_root()

    def run() -> Any:
        dataset = loader(name, new_root() if first else root)
        dataset.get_idx_split()
        return dataset

    if not first:
        run()
    return Task(
        run, _pyg_outputs if pyg else lambda data: _outputs(data.graphs, data.labels), loader.__name__
    )


def _stay_offline() -> None:
    sys.modules["outdated"] = None  # type: ignore[assignment]  # With it, importing ogb uses the network.


def _outputs(graphs: list[dict[str, Any]], labels: Any) -> dict[str, Any]:
    def column(key: str) -> list[Any]:
        return [graph[key] for graph in graphs]

    n_node = column("num_nodes")
    ends = np.hstack(
        [each + first for each, first in zip(column("edge_index"), np.cumsum(n_node) - n_node, strict=True)]
    )
    nodes, edges = np.vstack(column("node_feat")), np.vstack(column("edge_feat"))
    return graph_outputs(n_node, ends, [nodes], [edges], labels)


def _pyg_outputs(dataset: Any) -> dict[str, Any]:
    from torch_geometric.data import Batch

    from isthmus_bench.baselines.pyg_data import batch_outputs

    return batch_outputs(Batch.from_data_list(list(dataset)))
