"""The limits that Linux's control groups, of version 1 or 2, put on this process.

A group is bound by its own limits and by every ancestor's. The files are those of cgroups(7),
proc(5) and the kernel's admin guide.
"""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

PROC = Path("/proc/self")


def _read(file: Path) -> str:
    """Empty if it is not there: a group has files only for the controllers that act on it."""
    try:
        return os.fsdecode(file.read_bytes())
    except OSError:
        return ""


def _unescaped(path: str) -> str:
    """mountinfo writes spaces, tabs, newlines and backslashes in octal."""
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), path)


def _own_groups(controller: str) -> dict[str, PurePosixPath]:
    """This process's group, by the type of the file system that shows it."""
    groups = {}
    for number, controllers, path in re.findall(r"(?m)^(\d+):(.*?):(.*)", _read(PROC / "cgroup")):
        if number == "0":
            groups["cgroup2"] = PurePosixPath(path)
        elif controller in controllers.split(","):
            groups["cgroup"] = PurePosixPath(path)
    return groups


def _folders(controller: str) -> Iterator[Path]:
    """Of this process's group, and of each of its ancestors that is mounted."""
    groups = _own_groups(controller)
    mounts = re.findall(
        r"(?m)^\d+ \d+ \S+ ([^ ]+) ([^ ]+) .* - (cgroup2?) [^ ]* (.*)", _read(PROC / "mountinfo")
    )
    for root, place, kind, options in mounts:
        if kind not in groups or (kind == "cgroup" and controller not in options.split(",")):
            continue
        # A container mounts only its own branch, and ".." marks a group outside its namespace.
        group, root = groups[kind], _unescaped(root)
        if group.is_relative_to(root) and ".." not in (below := group.relative_to(root)).parts:
            yield from (Path(_unescaped(place), part) for part in (below, *below.parents))


def memory() -> float:
    """In bytes. Infinite if there is no limit."""
    limits = []
    for folder in _folders("memory"):
        limits += _read(folder / "memory.max").split()
        limits += _read(folder / "memory.limit_in_bytes").split()
        # Version 1 also tells of the ancestors that are not mounted.
        limits += re.findall(r"hierarchical_memory_limit (\d+)", _read(folder / "memory.stat"))
    return min((int(limit) for limit in limits if limit != "max"), default=math.inf)


def cpus() -> float:
    """The CPU time allowed in each second. Infinite if there is no quota."""
    least = math.inf
    for folder in _folders("cpu"):
        names = "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"
        match " ".join(_read(folder / name) for name in names).split():
            case [quota, period] if quota not in ("max", "-1"):
                least = min(least, int(quota) / int(period))
    return least
