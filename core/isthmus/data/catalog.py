"""The public data sets that can be had by name."""

from typing import NamedTuple

OGB_URL = "https://snap.stanford.edu/ogb/data/graphproppred/csv_mol_download"
TU_URL = "https://www.chrsmrrs.com/graphkerneldatasets"


class OgbSet(NamedTuple):
    archive: str
    task: str
    metric: str


OGB_SETS = {
    "ogbg-molbace": OgbSet("bace", "binary", "rocauc"),
    "ogbg-molbbbp": OgbSet("bbbp", "binary", "rocauc"),
    "ogbg-molchembl": OgbSet("chembl", "binary", "rocauc"),
    "ogbg-molclintox": OgbSet("clintox", "binary", "rocauc"),
    "ogbg-molesol": OgbSet("esol", "regression", "rmse"),
    "ogbg-molfreesolv": OgbSet("freesolv", "regression", "rmse"),
    "ogbg-molhiv": OgbSet("hiv", "binary", "rocauc"),
    "ogbg-mollipo": OgbSet("lipophilicity", "regression", "rmse"),
    "ogbg-molmuv": OgbSet("muv", "binary", "ap"),
    "ogbg-molpcba": OgbSet("pcba", "binary", "ap"),
    "ogbg-molsider": OgbSet("sider", "binary", "rocauc"),
    "ogbg-moltox21": OgbSet("tox21", "binary", "rocauc"),
    "ogbg-moltoxcast": OgbSet("toxcast", "binary", "rocauc"),
}

# Listed so that a slip of the finger gets a suggestion, and sends no request.
_TU_NAMES = """
    AIDS alchemy_full BZR BZR_MD COX2 COX2_MD DHFR DHFR_MD ER_MD FRANKENSTEIN MCF-7 MOLT-4 MUTAG
    Mutagenicity NCI1 NCI109 NCI-H23 OVCAR-8 P388 PC-3 PTC_FM PTC_FR PTC_MM PTC_MR QM9 SF-295 SN12C
    SW-620 UACC257 Yeast ZINC_full ZINC_test ZINC_train ZINC_val
    DD ENZYMES KKI OHSU Peking_1 PROTEINS PROTEINS_full
    COIL-DEL COIL-RAG Cuneiform Fingerprint FIRSTMM_DB Letter-high Letter-low Letter-med MSRC_9 MSRC_21
    MSRC_21C
    COLLAB DBLP_v1 deezer_ego_nets github_stargazers IMDB-BINARY IMDB-MULTI REDDIT-BINARY REDDIT-MULTI-5K
    REDDIT-MULTI-12K reddit_threads twitch_egos
    COLORS-3 SYNTHETIC SYNTHETICnew Synthie TRIANGLES
"""
TU_SETS = tuple(_TU_NAMES.split())


def url_of(name: str) -> str:
    return f"{OGB_URL}/{OGB_SETS[name].archive}.zip" if name in OGB_SETS else f"{TU_URL}/{name}.zip"


def location_of(name: str) -> str:
    """Where a set lies under `ISTHMUS_DATA`, the cache's downloads or a mirror, less any `.zip`."""
    return f"ogb/{name.replace('-', '_', 1)}" if name.startswith("ogbg-") else f"tu/{name}"
