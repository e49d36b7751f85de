"""Pickles from release 0.1.0 name classes by their modules of that time."""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_HOMES = {
    "core": "problem",
    "data": "inputs.design inputs.keys inputs.request",
    "methods": "inference.robust selection.choice selection.components selection.crossval "
    "selection.models selection.penalised selection.subsets",
    "results": "stats inference.estimates inference.fit inference.ftest selection.model "
    "selection.path selection.risk",
}
_MOVED = {"lmfast.factor": "lmfast.core.moments"} | {
    f"lmfast.{old}": f"lmfast.{layer}.{old.rpartition('.')[2]}"
    for layer, modules in _HOMES.items()
    for old in modules.split()
}
_SPLIT = {
    "lmfast.data.design": ("lmfast.data.design", "lmfast.data.coding"),
    "lmfast.methods.penalised": ("lmfast.methods.lasso", "lmfast.methods.ridge"),
    "lmfast.methods.choice": ("lmfast.methods.terms",),
}
_PACKAGES = {old.rpartition(".")[0] for old in _MOVED} - {"lmfast"}


_OLD_NAMES = {"Moments": "Factor", "Terms": "Choice"}


class _Forwarder:
    """Gives such a module, with the classes of its successor, when a pickle asks for it."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        known = name in _MOVED or name in _PACKAGES
        loader: Any = self
        return ModuleSpec(name, loader, is_package=name in _PACKAGES) if known else None

    def create_module(self, spec: ModuleSpec) -> None:
        """Python makes an ordinary one."""

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ not in _MOVED:
            return
        from lmfast.results.saving.release_0_1 import upgrading

        home = _MOVED[module.__name__]
        for successor in _SPLIT.get(home, (home,)):
            for name, value in vars(importlib.import_module(successor)).items():
                if isinstance(value, type):
                    setattr(module, _OLD_NAMES.get(name, name), upgrading(value))


def forward_old_names() -> None:
    sys.meta_path.append(_Forwarder())
