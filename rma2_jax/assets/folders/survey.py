"""Decides which files of a user's folder are one object, from their names and then their shapes."""

import collections
import dataclasses
import re
from pathlib import Path

from rma2_jax.assets.folders import indexes, naming, urdf
from rma2_jax.assets.folders.readings import Fit, Reader, Reading
from rma2_jax.assets.folders.walking import check_count, grouped, unique_names, walk
from rma2_jax.assets.sources import MESH_SUFFIXES, Source
from rma2_jax.errors import InputError

_UNREAD = {".dae", ".fbx", ".off", ".3mf", ".step", ".stp", ".usd", ".usda", ".usdz", ".blend"}
_UNREAD |= {".pcd", ".xyz", ".sdf", ".xml", ".xacro"}
_TABLES = (".json", ".csv", ".tsv", ".yaml", ".yml", ".toml")
# A folder with more subfolders, more files that are not marked as pieces, or more bytes is a
# category, and its meshes are not compared.
_MAX_PARTS, _MAX_PART_FILES, _MAX_PART_BYTES = 8, 300, 1e9


def is_index(path: Path) -> bool:
    """Whether a file of this name may give objects' scales and masses."""
    return bool(re.fullmatch(r"(index|info.*)\.json", path.name))


def _is_mesh(path: Path) -> bool:
    return path.suffix.lower() in MESH_SUFFIXES


def _why_unread(path: Path) -> str:
    """Nothing, unless the user may have expected the file to count."""
    if (suffix := path.suffix.lower()) in _UNREAD:
        return "is of a format that is not read"
    if suffix in _TABLES and path.is_file() and not path.name.startswith("info_pick"):
        with path.open("rb") as file:
            if b"mass" in path.name.encode(errors="replace") + file.read(10_000).lower():
                return "may give masses, but only a URDF or an index.json is read for those"
    return ""


def _may_be_one(files: list[Path], folder: Path) -> bool:
    unmarked = sum(not naming.is_collision(path, folder) for path in files)
    return (
        all(map(_is_mesh, files))
        and max(unmarked, len(files) / 4) <= _MAX_PART_FILES
        and sum(path.stat().st_size for path in files if path.exists()) <= _MAX_PART_BYTES
    )


def _divide(folder: Path, files: list[Path]) -> tuple[list[Path], dict[Path, list[Path]]]:
    """Its own files, and each subfolder's. Folders such as `meshes` and `visual` do not count."""
    own, children = list[Path](), collections.defaultdict[Path, list[Path]](list)
    for path in files:
        between = reversed(path.parents[: len(path.parts) - len(folder.parts) - 1])
        child = next((parent for parent in between if naming.subject(parent.name)), None)
        (children[child] if child else own).append(path)
    return own, children


class Survey:
    """The objects in a folder, and why each other file that may be one was skipped."""

    def __init__(self, root: Path, reader: Reader) -> None:
        self._root, self._reader = root, reader
        self._found: list[tuple[Path, Source]] = []  # with the path that each is named after
        self.doubts: list[str] = []  # How what could be read in two ways was read.
        listed = walk(root)
        self.skipped = {path: why for path in listed if (why := _why_unread(path))}
        files = [path for path in listed if _is_mesh(path) or path.suffix.lower() == ".urdf"]
        self._search(files, [p.parent for p in listed if p.match("info_pick*.json")])
        for index in filter(is_index, listed):
            if not indexes.maniskill_index(index.parent):  # Its other lists are drafts of that one.
                self._annotate(index)
        if not self._found:
            first = "".join(f": {path} {why}" for path, why in list(self.skipped.items())[:1])
            raise InputError(f"{root} holds no mesh ({', '.join(MESH_SUFFIXES)}){first}")
        check_count(root, len(self._found))
        self.sources = self._named()

    def _search(self, files: list[Path], indexed: list[Path]) -> None:
        root = self._root
        # The folder may be ManiSkill's `models`, or one object in that.
        above = [folder.parent for folder in (root, root.parent) if folder.name == "models"]
        for folder in dict.fromkeys([*above, *indexed]):
            if index := indexes.maniskill_index(folder):
                self._indexed(index, [path for path in files if path.is_relative_to(folder)])
                files = [path for path in files if not path.is_relative_to(folder)]
        own, children = _divide(root, files)
        check_count(root, len(children) + len({naming.subject(path.stem) for path in own}))
        own_names = {"", naming.subject(root.name), naming.unnumbered(root.name)}
        about_itself = all(naming.unnumbered(path.stem) in own_names for path in own)
        if not (own and about_itself and self._is_own_folder(root, files)):
            self._collection(root, files)

    def _is_own_folder(self, folder: Path, files: list[Path]) -> bool:
        """Adds the folder as one object, if its files cannot well be several."""
        if len(files) == 1 or not _may_be_one(files, folder):
            return False
        reading = self._reader.read(files, folder)
        is_marked = all(naming.is_collision(path, folder) for path in reading.drawn)
        if is_one := not _divide(folder, reading.drawn)[1] and (
            reading.fit in (Fit.ONE, Fit.ABUTTING)
            or (reading.fit == Fit.CROSSING and reading.is_convex and len(reading.drawn) > 2)
            or (is_marked and not _divide(folder, files)[1])
            or (reading.fit == Fit.TWINS and not any(naming.subject(p.stem) for p in files))
        ):
            self._add(folder, reading)
        return is_one

    def _collection(self, folder: Path, files: list[Path]) -> None:
        """Each subfolder is an object or a category, and so is each name among the loose files."""
        own, children = _divide(folder, files)
        urdfs = [path for path in own if not _is_mesh(path)]
        used = self._described(folder, urdfs)
        subjects = {naming.subject(path.stem) for path in urdfs}
        for child, theirs in children.items():
            if any(path.resolve() in used for path in theirs):
                self._skip_unused(theirs, used)
            else:
                self._folder(child, theirs)

        groups = collections.defaultdict(list)
        loose = [path for path in own if _is_mesh(path) and path.resolve() not in used]
        loose = self._less_split_surfaces(folder, loose)
        names = {naming.subject(path.stem) for path in loose}
        for path in loose:
            subject, series = naming.subject(path.stem), naming.unnumbered(path.stem)
            if subject in subjects or (urdfs and not subject):
                self._skip_unused([path], used)
            else:  # `mug_0` and `mug_1` may be the pieces of a `mug` beside them.
                groups[series if series and series in names else subject].append(path)
        if len(groups) == 2 and "" in groups:  # `coacd_0` can only be of the one other object.
            unnamed = groups.pop("")
            groups = collections.defaultdict(list, {k: v + unnamed for k, v in groups.items()})
        for subject, group in groups.items():
            self._loose(folder, subject, group)

    def _less_split_surfaces(self, folder: Path, loose: list[Path]) -> list[Path]:
        """Adds each surface that is split among a series of files, and returns the other files."""
        taken = set()
        for series, files in grouped(loose, lambda path: naming.series(path.stem)).items():
            if series and 1 < len(files) <= 2 * _MAX_PARTS and _may_be_one(files, folder):
                reading = self._reader.read(files, folder, marks=False)
                if reading.fit == Fit.ONE and reading.drawn == sorted(files):
                    self._add(folder / series, reading)
                    taken |= set(files)
        return [path for path in loose if path not in taken]

    def _loose(self, folder: Path, subject: str, files: list[Path]) -> None:
        """Files of one name are one object, unless their shapes differ."""
        is_few = len(files) == 1 or _may_be_one(files, folder)
        reading = self._reader.read(files if is_few else files[:1], folder)
        subjects = {naming.subject(path.stem) for path in files}
        is_marked = all(naming.is_collision(path, folder) for path in reading.pieces)
        if is_few and (
            reading.fit == Fit.ONE
            or (reading.fit == Fit.TWINS and len(subjects) == 1)
            or (is_marked and reading.drawn == reading.pieces and reading.fit != Fit.MISMATCHED)
        ):
            stem = min((path.stem for path in reading.drawn or files), key=len)
            name = stem if naming.subject(stem) == stem.lower() or len(files) == 1 else subject
            self._add(folder / (name or stem), reading)
        elif len(subjects) > 1:
            for own in sorted(subjects):
                self._loose(folder, own, [p for p in files if naming.subject(p.stem) == own])
        else:
            stems = collections.Counter(path.stem for path in files)
            for path in files:
                place = path.with_suffix("") if stems[path.stem] == 1 else path
                self._add(place, self._reader.read([path], folder))

    def _folder(self, folder: Path, files: list[Path]) -> None:
        """A subfolder is one object unless it clearly holds several."""
        own, children = _divide(folder, files)
        if urdfs := [path for path in own if not _is_mesh(path)]:
            if len({naming.subject(path.stem) for path in urdfs} - {""}) > 1:
                return self._collection(folder, files)
            return self._skip_unused(files, self._described(folder, urdfs, is_own=True))
        if not own:
            return self._nested(folder, children)
        if not _may_be_one(files, folder):
            self.doubts.append(f"{folder} is read as a category, since it holds so much")
            return self._collection(folder, files)

        reading = self._reader.read(files, folder)
        fit, is_series = reading.fit, naming.are_parts(reading.drawn, folder)
        subjects = {naming.subject(path.stem) for path in files}
        is_named = bool(subjects & {"", naming.subject(folder.name)})
        if not reading.drawn and "is flat" in reading.skipped.values():
            raise InputError(f"{files[0]} is flat: an object needs a volume")
        if (
            fit in (Fit.ONE, Fit.ABUTTING, Fit.CROSSING, Fit.MISMATCHED)
            or (fit == Fit.TWINS and (is_named or len(subjects) == 1))
            or (fit == Fit.TANGLED and reading.is_convex)
            or (is_series and (reading.is_convex or fit == Fit.APART))
        ):
            return self._add(folder, reading)
        if fit in (Fit.CENTRED, Fit.TWINS) and not is_named:
            self.doubts.append(
                f"{folder} is read as a category, since its meshes lie in each other. If they are "
                "the parts of one object, list them in a URDF"
            )
            return self._collection(folder, files)
        how = "do not touch" if fit == Fit.APART else "lie in each other"
        raise InputError(
            f"{folder} is ambiguous: its meshes {how}, so they may be one object or several. "
            "Give each object a folder of its own, or list the parts of one in a URDF"
        )

    def _nested(self, folder: Path, children: dict[Path, list[Path]]) -> None:
        """Subfolders are objects, unless they are one solid again or fit together as parts."""
        start, files = len(self._found), [path for some in children.values() for path in some]
        for child, theirs in children.items():
            self._folder(child, theirs)
        found = [source for _, source in self._found[start:]]
        if 1 < len(found) == len(children) <= _MAX_PARTS and _may_be_one(files, folder):
            drawn = [path for source in found for path in (source.drawn or source).files]
            if self._reader.read(drawn, folder, marks=False).fit in (Fit.ONE, Fit.ABUTTING):
                del self._found[start:]
                self._add(folder, self._reader.read(files, folder))

    def _described(self, folder: Path, urdfs: list[Path], is_own: bool = False) -> set[Path]:
        """Adds the objects of URDF files, and returns the real paths of the files that they use."""
        used, objects = {path.resolve() for path in urdfs}, dict[Path, Source]()
        for path in sorted(urdfs, key=lambda path: not naming.is_collision(path, folder)):
            with urdf.reading(path) as links:
                used |= {file.resolve() for file in urdf.mesh_files(links, path)}
                if not (source := urdf.source_of(links, path)):
                    raise ValueError("it has no shape")
                source = dataclasses.replace(source, mass=urdf.mass_of(links))
            if any(link.joint is not None and link.joint.get("type") != "fixed" for link in links):
                self.doubts.append(f"{path} is read as one rigid object, with its joints at zero")
            subject = "" if is_own else naming.subject(path.stem)
            first = objects.setdefault(folder / subject, source)
            if first is source:
                self._found.append((folder / (subject and path.stem), source))
            elif first.mass == source.mass and _drawn_digest(first) == _drawn_digest(source):
                self.skipped[path] = "repeats another URDF"
            else:
                raise InputError(
                    f"{folder} is ambiguous: {path.name} and another URDF of the same object "
                    "differ in shape or mass. Keep one"
                )
        return used

    def _skip_unused(self, files: list[Path], used: set[Path]) -> None:
        self.skipped |= {p: "is not in its object's URDF" for p in files if p.resolve() not in used}

    def _indexed(self, index: Path, files: list[Path]) -> None:
        """The objects that ManiSkill's index lists, among the files that were asked for."""
        folder, by_name = index.parent, collections.defaultdict[str, list[Path]](list)
        for path in files:
            first, *rest = path.relative_to(folder).with_suffix("").parts
            is_holder = rest and (first == "models" or first.startswith("egad_"))
            by_name[rest[0] if is_holder else first].append(path)
        entries = indexes.read_index(index)
        check_count(folder, len(entries))
        for name, entry in entries.items():
            theirs, start = by_name.pop(name, []), len(self._found)
            home = folder / "models" / name
            if egad := indexes.egad_source(index, name, entry):
                self._found += [(folder / name, egad)] * bool(theirs)
                continue
            if urdfs := [path for path in theirs if not _is_mesh(path)]:
                self._skip_unused(theirs, self._described(folder, urdfs, is_own=True))
            elif theirs:
                own = home if theirs[0].is_relative_to(home) else folder
                self._add(home, self._reader.read(theirs, own))
            if self._found[start:]:
                self._found[start] = folder / name, entry.apply(self._found[start][1])
            elif theirs or home.is_relative_to(self._root):
                raise InputError(f"{index} lists {name}, but there is no mesh of it in {folder}")
        self.skipped |= {p: f"is not in {index.name}" for rest in by_name.values() for p in rest}

    def _annotate(self, index: Path) -> None:
        """Applies an index of the user's to the objects below it."""
        entries = indexes.read_index(index)
        unused = set(entries)
        for i, (place, source) in enumerate(self._found if entries else ()):
            if place.is_relative_to(index.parent):
                paths = [p for p in (place, *source.all_files) if p.is_relative_to(index.parent)]
                names = [n for p in paths for n in (p.relative_to(index.parent).as_posix(), p.name)]
                if name := next((name for name in names if name in entries), None):
                    self._found[i] = place, entries[name].apply(source)
                    unused.discard(name)
        if entries:
            self.skipped.pop(index, None)
        if unused:
            unknown = f"{index} lists {min(unused)}, but no object has that name"
            if len(unused) == len(entries):
                raise InputError(unknown)
            self.doubts.append(unknown)

    def _add(self, place: Path, reading: Reading) -> None:
        self.skipped |= reading.skipped
        if reading.drawn:
            self._found.append((place, reading.source()))

    def _named(self) -> list[Source]:
        """A loose file whose name a folder has too is called by its file's name."""
        counts = collections.Counter(place for place, _ in self._found)
        places = [
            s.all_files[0] if counts[p] > 1 and s.files and s.all_files[0].parent == p.parent else p
            for p, s in self._found
        ]
        if len(self._found) == 1 and not naming.subject(places[0].name):
            places = [self._root]
        names, sources = unique_names(places, self._root), []
        for place, (_, source) in zip(places, self._found, strict=True):
            holders = [p.name for p in place.parents if self._root in p.parents]
            holder = next(filter(naming.subject, holders), "")
            category = source.category or holder.lower() or naming.category(place.name)
            sources.append(dataclasses.replace(source, name=names[place], category=category))
        if not any(indexes.maniskill_index(p) for p in (self._root, *self._root.parents[:1])):
            sources = indexes.as_ycb(sources)
        return sorted(sources, key=lambda source: source.name)


def _drawn_digest(source: Source) -> str:
    return (source.drawn or source).digest()
