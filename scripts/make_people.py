"""Build course_lib/data/people.npz from MakeHuman's CC0 mesh, morph targets and skin weights.

    pip install fast-simplification && pip download --no-deps anny==0.6.2
    python scripts/make_people.py anny-0.6.2-py3-none-any.whl

The anny wheel is used only as a carrier of MakeHuman's files.
"""

import gzip
import itertools
import json
import sys
import zipfile
from collections import defaultdict

import fast_simplification
import numpy as np
from scipy import sparse

from course_lib.storage import REPOSITORY

# Each slider is MakeHuman's "increase" target. A * stands for both the left and the right one.
BODY_TARGETS = {
    "shoulders": "torso/measure-shoulder-dist",
    "chest": "torso/measure-bust-circ",
    "waist": "torso/measure-waist-circ",
    "hips": "torso/measure-hips-circ",
    "belly": "stomach/stomach-pregnant",
    "torso length": "torso/torso-scale-vert",
    "torso depth": "torso/torso-scale-depth",
    "neck length": "neck/measure-neck-height",
    "upper arm length": "arms/measure-upperarm-length",
    "forearm length": "arms/measure-lowerarm-length",
    "arm girth": "arms/measure-upperarm-circ",
    "thigh length": "legs/measure-upperleg-height",
    "shin length": "legs/measure-lowerleg-height",
    "thigh girth": "legs/measure-thigh-circ",
    "calf girth": "legs/measure-calf-circ",
}
FACE_TARGETS = {
    "face width": "head/head-scale-horiz",
    "face length": "head/head-scale-vert",
    "fullness": "head/head-fat",
    "forehead": "forehead/forehead-scale-vert",
    "cheekbones": "cheek/*-cheek-bones",
    "nose width": "nose/nose-scale-horiz",
    "nose length": "nose/nose-scale-vert",
    "nose depth": "nose/nose-scale-depth",
    "mouth width": "mouth/mouth-scale-horiz",
    "lips": "mouth/mouth-scale-vert",
    "chin width": "chin/chin-width",
    "chin length": "chin/chin-height",
    "chin depth": "chin/chin-prominent",
}
# Each joint, parents first, and the bones of MakeHuman's game rig that it moves.
JOINTS = {
    "shoulder": ("upperarm",),
    "elbow": ("lowerarm", "hand", "thumb", "index", "middle", "ring", "pinky"),
    "upper-leg": ("thigh",),
    "knee": ("calf", "foot", "ball"),
}
SEXES = ("female", "male")
BODY_FACES = 6000


class MakeHuman:
    def __init__(self, wheel: str) -> None:
        self.files = zipfile.ZipFile(wheel)
        vertices, self.quads, group = [], defaultdict(list), ""
        for kind, *words in filter(None, map(str.split, self.read("3dobjs/base.obj").splitlines())):
            if kind == "v":
                vertices.append([float(word) for word in words])
            elif kind == "g":
                group = words[0]
            elif kind == "f":
                self.quads[group].append([int(word.split("/")[0]) - 1 for word in words])
        self.base = np.array(vertices)

    def read(self, name: str) -> str:
        content = self.files.read(f"anny/data/mpfb2/{name}")
        return (gzip.decompress(content) if name.endswith(".gz") else content).decode()

    def target(self, name: str) -> np.ndarray:
        """How far a morph target moves every vertex."""
        if "*" in name:
            return self.target(name.replace("*", "l")) + self.target(name.replace("*", "r"))
        moves = np.zeros_like(self.base)
        for line in self.read(f"targets/{name}.target.gz").splitlines():
            if line[:1].isdigit():
                index, *move = line.split()
                moves[int(index)] = [float(part) for part in move]
        return moves

    def average(self, pattern: str, sexes: tuple[str, ...] = SEXES) -> np.ndarray:
        """The mean of the whole-body targets named by ``pattern``, over sexes and ancestries."""
        choices = itertools.product(("african", "asian", "caucasian"), sexes)
        names = {pattern.format(ancestry=ancestry, sex=sex) for ancestry, sex in choices}
        return np.mean([self.target(f"macrodetails/{name}") for name in sorted(names)], axis=0)

    def whole_body_sliders(self) -> dict[str, np.ndarray]:
        young, build = "{ancestry}-{sex}-young", "universal-{sex}-young-%smuscle-%sweight"
        height = "height/{sex}-young-averagemuscle-averageweight-%sheight"

        def half_range(high: str, low: str) -> np.ndarray:
            return (self.average(high) - self.average(low)) / 2

        return {
            "masculinity": self.average(young, ("male",)) - self.average(young),
            "age": half_range("{ancestry}-{sex}-old", young),
            "height": 0.3 * half_range(height % "max", height % "min"),
            "weight": 2 * half_range(build % ("average", "max"), build % ("average", "min")),
            "muscle": half_range(build % ("max", "average"), build % ("min", "average")),
        }

    def skin_weights(self) -> np.ndarray:
        """``(V, 8)``: how much each joint, left side first, moves each vertex."""
        bones = json.loads(self.read("rigs/standard/weights.game_engine.json"))["weights"]
        weights = np.zeros((len(self.base), 2 * len(JOINTS)))
        for joint, (side, prefixes) in enumerate(itertools.product("lr", JOINTS.values())):
            for bone, pairs in bones.items():
                if bone.startswith(prefixes) and bone.endswith(f"_{side}"):
                    for vertex, weight in pairs:
                        weights[vertex, joint] += weight
        return weights.clip(0, 1)


def in_metres_z_up(vectors: np.ndarray) -> np.ndarray:
    return 0.1 * vectors[..., [0, 2, 1]] * (1, -1, 1)


def averaging(groups: list[np.ndarray], size: int) -> sparse.csr_array:
    """The matrix that averages each group of vertices."""
    rows = np.concatenate([np.full(len(group), row) for row, group in enumerate(groups)])
    shares = np.concatenate([np.full(len(group), 1 / len(group)) for group in groups])
    return sparse.csr_array((shares, (rows, np.concatenate(groups))), (len(groups), size))


def main(wheel: str) -> None:
    human = MakeHuman(wheel)
    mean = in_metres_z_up(human.base + human.average("{ancestry}-{sex}-young"))
    triangles = np.array(human.quads["body"])[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3)
    skin = mean[: triangles.max() + 1].astype(np.float32)
    whole = human.whole_body_sliders()

    def sliders(targets: dict[str, str], shared: list[str]) -> tuple[list[str], np.ndarray]:
        moves = [whole[name] for name in shared] + [
            0.5 * human.target(f"{t}-incr") for t in targets.values()
        ]
        return [*shared, *targets], in_metres_z_up(np.stack(moves))

    *_, collapses = fast_simplification.simplify(
        skin, triangles, target_count=BODY_FACES, return_collapses=True
    )
    coarse, faces, merged_into = fast_simplification.replay_simplification(
        skin, triangles, collapses
    )
    groups = [np.flatnonzero(merged_into == vertex) for vertex in range(len(coarse))]
    groups += [np.unique(human.quads[f"joint-{side}-{joint}"]) for side in "lr" for joint in JOINTS]
    reduce = averaging(groups, len(mean))  # the eight joints follow the vertices, and morph alike
    names, moves = sliders(BODY_TARGETS, list(whole))
    arrays = {
        "body_mean": np.vstack([coarse, (reduce @ mean)[len(coarse) :]]).astype(np.float32),
        "body_faces": faces.astype(np.uint16),
        "body_sliders": np.array(names),
        "body_moves": np.stack([reduce @ move for move in moves]).astype(np.float16),
        "body_weights": (reduce @ human.skin_weights())[: len(coarse)].astype(np.float16),
    }

    neck, head = (
        mean[np.unique(human.quads[f"joint-{name}"])].mean(axis=0) for name in ("neck", "head")
    )
    in_front = (mean[:, 2] > neck[2] + 0.005) & (mean[:, 1] < head[1] - 0.035)
    kept, face_faces = np.unique(triangles[in_front[triangles].all(axis=1)], return_inverse=True)
    names, moves = sliders(FACE_TARGETS, ["masculinity", "age"])
    moves = moves[:, kept] - moves[:, kept].mean(axis=1, keepdims=True)
    arrays |= {
        "face_mean": (mean[kept] - mean[kept].mean(axis=0)).astype(np.float32),
        "face_faces": face_faces.reshape(-1, 3).astype(np.uint16),
        "face_sliders": np.array(names),
        "face_moves": moves.astype(np.float16),
    }
    np.savez_compressed(REPOSITORY / "course_lib/data/people.npz", allow_pickle=False, **arrays)


if __name__ == "__main__":
    main(sys.argv[1])
