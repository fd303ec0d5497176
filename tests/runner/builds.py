"""Configures and builds, with just the device images that a step needs."""

from pathlib import Path

from .shell import BUILD, CORES, ROOT, Shell

# None stands for the module's default, which is every image. An empty list leaves the module out.
Images = dict[str, list[str] | None]

EVERY_IMAGE: Images = {"cuda": None, "hip": None}
# One image shows that a module builds. The stand-in for AMD's runtime reads the one it emulates.
CI_IMAGES: Images = {"cuda": ["ptx"], "hip": ["gfx1201"]}
IMAGE_LISTS = {"cuda": "SPARKINFER_CUDA_TARGETS", "hip": "SPARKINFER_HIP_IMAGES"}


def build_preset(
    shell: Shell, preset: str, folder: Path, *options: str, targets: list[str]
) -> None:
    shell.run_quietly("cmake", "--preset", preset, "-B", folder, *options)
    shell.run("cmake", "--build", folder, "--parallel", CORES, "--target", *targets)


def build(shell: Shell, images: Images) -> None:
    options = []
    for module, names in images.items():
        variable = IMAGE_LISTS[module]
        options.append(f"-DSPARKINFER_{module.upper()}={'OFF' if names == [] else 'ON'}")
        options.append(f"-D{variable}={';'.join(names)}" if names else f"-U{variable}")
        if names == []:
            # The library would otherwise load a module that an earlier build left.
            (BUILD / "lib" / f"libsparkinfer-{module}.so").unlink(missing_ok=True)
    build_preset(shell, "test", BUILD, *options, targets=["all"])


def build_sanitized(shell: Shell, preset: str, targets: list[str]) -> Path:
    folder = ROOT / f"build-{preset}"
    build_preset(shell, preset, folder, targets=targets)
    return folder
