"""From a file and its includes to a flat list of blocks and plug-in files."""

from dataclasses import dataclass, field
from pathlib import Path

from plasticity_sweep.errors import InputError
from plasticity_sweep.space.documents import read_file
from plasticity_sweep.space.entries import Entry
from plasticity_sweep.space.portable import with_found_paths
from plasticity_sweep.space.references import resolve_references
from plasticity_sweep.space_files import absolute_path, find_space

BLOCK_KEYS = (
    "problems",
    "algorithms",
    "optimizers",
    "seeds",
    "tune_fraction",
    "prune",
    "trials",
    "select_by",
    "default_grids",
    "replaceable",
)
FILE_KEYS = (*BLOCK_KEYS, "blocks", "include", "plugins", "found_at")
#: Under this key, which no file can have, a block that lists no optimizers keeps their overrides.
UNLISTED_OPTIMIZERS = "unlisted_optimizers"
MOST_INCLUDES_DEEP = 20

_BLOCK_EXAMPLE = "problems: {permuted_mnist: {}}"


@dataclass
class Outline:
    """Each block is a mapping of canonical `BLOCK_KEYS`, with its file's defaults filled in."""

    blocks: list[Entry] = field(default_factory=list)
    plugins: list[Entry] = field(default_factory=list)
    files: set[Path] = field(default_factory=set)


def read_outline(document: Entry, path: Path | None) -> Outline:
    """`path` is the document's file, if it has one."""
    outline = Outline()
    _add_document(outline, document, [path] if path else [])
    if not outline.blocks:
        where = path or document.origin
        raise InputError(f"{where}: has nothing to run. List `problems` and `algorithms`.")
    return outline


def listed(entry: Entry | None) -> list[Entry]:
    """The items under an optional key."""
    return entry.items() if entry is not None and entry.value is not None else []


def _add_document(outline: Outline, document: Entry, chain: list[Path]) -> None:
    """`chain` holds the files that include each other in turn, down to this document's."""
    outline.files.update(chain)
    document.mapping(_BLOCK_EXAMPLE, FILE_KEYS)
    document = resolve_references(document)
    found_at = listed(document.mapping("").get("found_at"))
    if places := [absolute_path(entry.text(), entry.folder) for entry in found_at]:
        document = with_found_paths(document, places)
    keys = document.mapping(_BLOCK_EXAMPLE)
    outline.plugins += listed(keys.get("plugins"))
    outline.blocks += _own_blocks(document, keys)
    for entry in listed(keys.get("include")):
        name = entry.text()
        with entry.blamed():
            path = find_space(name, entry.folder)
        if path in chain:
            cycle = " -> ".join(link.name for link in [*chain[chain.index(path) :], path])
            raise entry.error(f"these files include each other: {cycle}. Remove one include.")
        if len(chain) > MOST_INCLUDES_DEEP:
            raise entry.error(f"includes nest over {MOST_INCLUDES_DEEP} deep. List them in one.")
        if path not in outline.files:
            _add_document(outline, read_file(path), [*chain, path])


def _own_blocks(document: Entry, keys: dict[str, Entry]) -> list[Entry]:
    defaults = {name: entry for name, entry in keys.items() if name in BLOCK_KEYS}
    if blocks := listed(keys.get("blocks")):
        return [_with_defaults(block, defaults) for block in blocks]
    if defaults and "include" in keys and not {"problems", "algorithms"} & defaults.keys():
        raise next(iter(defaults.values())).error(
            "this applies to the file's own blocks, not to included ones, and it has none. "
            "Give it on the command line, as `key=value`."
        )
    return [document.holding(defaults)] if defaults else []


def _with_defaults(block: Entry, defaults: dict[str, Entry]) -> Entry:
    own = block.mapping(_BLOCK_EXAMPLE, BLOCK_KEYS)
    keys = defaults | own
    if "seeds" in defaults and "seeds" in own:
        counts = [source["seeds"].mapping("{tune: 5, final: 5}") for source in (defaults, own)]
        keys["seeds"] = own["seeds"].holding(counts[0] | counts[1])
    return block.holding(keys)
