"""Lets Python import plug-ins' modules from their text, and forget them again."""

import linecache
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

from plasticity_sweep import registry
from plasticity_sweep.contract import Component
from plasticity_sweep.plugins.sources import SourceFile, short_hash


@dataclass(frozen=True)
class Served:
    module: SourceFile
    digest: str
    #: The digests of the modules that `digest` covers, its own included.
    covers: frozenset[str]


def all_components() -> list[type[Component]]:
    return [each for kind in registry.KINDS for each in registry.registered(kind).values()]


class Importer(MetaPathFinder, Loader):
    serves_plugins = True

    def __init__(self) -> None:
        #: By the name under which it is imported.
        self.served: dict[str, Served] = {}
        #: The modules that have run, in the order in which they ended.
        self.loaded: list[str] = []
        #: The name of the module that was running when each class was registered.
        self.homes: dict[type[Component], str] = {}
        self._displaced: dict[str, ModuleType] = {}

    def serve(self, served: Mapping[str, Served]) -> None:
        """Modules that are served already, and as they were, do not run again."""
        kept = [self.served[name] == served.get(name) for name in self.loaded]
        # A later module may have taken a class of the changed one from the registry.
        self.unload_from([*kept, False].index(False))
        for name in self._displaced.keys() - served.keys():
            _bind(name, self._displaced.pop(name))
        self.served = dict(served)
        self._displace_ordinary_imports()
        if self not in sys.meta_path and served:
            sys.meta_path.insert(0, self)

    def paths(self) -> set[str]:
        return {served.module.path for served in self.served.values()}

    def unload_from(self, position: int) -> None:
        while self.loaded[position:]:
            name = self.loaded.pop()
            for component in [each for each, home in self.homes.items() if home == name]:
                del self.homes[component]
                registry.unregister(component)
            _unbind(name)

    def _displace_ordinary_imports(self) -> None:
        """These may be older than their files."""
        for name in (self.served.keys() & sys.modules.keys()) - set(self.loaded):
            self._displaced[name] = sys.modules[name]
            _unbind(name)

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if fullname not in self.served:
            return None
        module = self.served[fullname].module
        spec = ModuleSpec(fullname, self, origin=module.path)
        spec.has_location = True
        if module.is_package:
            spec.submodule_search_locations = [str(Path(module.path).parent)]
        return spec

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        served = self.served[name]
        path, source = served.module.path, served.module.source
        linecache.cache[path] = (len(source), None, source.splitlines(keepends=True), path)
        # Python binds a submodule to its package only when it first imports it.
        for child in [each for each in sys.modules if each.rpartition(".")[0] == name]:
            _bind(child, sys.modules[child])
        before = set(all_components())
        try:
            exec(compile(source, path, "exec", dont_inherit=True), vars(module))
        finally:
            self.loaded.append(name)
            for component in all_components():
                if component not in before and component not in self.homes:
                    self.homes[component] = name
                    component.source_hash = self._hash(component, served)

    def _hash(self, component: type[Component], served: Served) -> str:
        """A base that came from the registry, and not by an import, adds its own hash."""
        inherited = [
            base.source_hash
            for base in component.__mro__
            if base in self.homes and self.served[self.homes[base]].digest not in served.covers
        ]
        return short_hash(" ".join([served.digest, *inherited])) if inherited else served.digest


def _bind(name: str, module: ModuleType) -> None:
    sys.modules[name] = module
    package, _, last = name.rpartition(".")
    if package in sys.modules:
        vars(sys.modules[package]).setdefault(last, module)


def _unbind(name: str) -> None:
    module = sys.modules.pop(name, None)
    package, _, last = name.rpartition(".")
    if module and getattr(sys.modules.get(package), last, None) is module:
        delattr(sys.modules[package], last)


IMPORTER = Importer()
