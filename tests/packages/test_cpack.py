"""The tarball and the .deb. The latter is installed under a root of its own."""

import os
import re
import shutil

import pytest
from outside import GREEDY_RUN, files_in, needed_libraries, run
from parts import part

pytestmark = part("packages")


def pack(generator, build_dir, folder):
    run("cpack", "-G", generator, "--config", build_dir / "CPackConfig.cmake", "-B", folder)
    [package] = folder.glob("sparkinfer*")
    return package


def test_the_tarball(build_dir, prefix, libdir, check_answer, tmp_path):
    tarball = pack("TGZ", build_dir, tmp_path / "packed")
    run("tar", "-xf", tarball, "-C", tmp_path)
    top = tmp_path / tarball.name.removesuffix(".tar.gz")
    assert files_in(top) == files_in(prefix)
    library = top / libdir.relative_to(prefix)
    check_answer(top / "bin/sparkinfer", *GREEDY_RUN, library=library, before_question=["--prompt"])


@pytest.mark.skipif(not shutil.which("dpkg-shlibdeps"), reason="Debian's tools are not installed")
def test_the_deb(build_dir, prefix, libdir, modules, check_answer, tmp_path):
    deb = pack("DEB", build_dir, tmp_path / "packed")
    root = tmp_path / "root"
    database = root / "var/lib/dpkg"
    (database / "updates").mkdir(parents=True)
    (database / "info").mkdir()
    # With this machine's list of packages, dpkg refuses a dependency that it does not meet.
    shutil.copy("/var/lib/dpkg/status", database)
    shutil.copy("/var/lib/dpkg/info/format", database / "info")
    # The package's scripts run on this machine, so their ldconfig is pointed at the root too.
    ldconfig = tmp_path / "ldconfig"
    ldconfig.write_text(f"#!/bin/sh\nexec /sbin/ldconfig -r '{root}' -C /ld.so.cache /usr/lib\n")
    ldconfig.chmod(0o755)
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    dpkg = ["dpkg", f"--root={root}", "--log=/dev/null"]
    dpkg += ["--force-not-root,bad-path,script-chrootless"]
    run(*dpkg, "--install", deb, env=env)
    assert "libsparkinfer.so." in run("/sbin/ldconfig", "-p", "-C", root / "ld.so.cache")
    assert files_in(root / "usr") == files_in(prefix)

    program = root / "usr/bin/sparkinfer"
    library = root / "usr" / libdir.relative_to(prefix)
    check_answer(program, *GREEDY_RUN, library=library, before_question=["--prompt"])

    depends = set(re.findall(r"(?:^|, )([\w.+-]+)", run("dpkg-deb", "--field", deb, "Depends")))
    needed = {name for file in (program, *library.glob("*.so")) for name in needed_libraries(file)}
    for name in needed - files_in(library):
        owners = re.findall(r"(?m)^([\w.+-]+):", run("dpkg-query", "--search", f"*/{name}"))
        assert depends & set(owners), name

    documents = root / "usr/share/doc/sparkinfer"
    assert "MIT" in (documents / "copyright").read_text()
    embedded = ["cli11", "json", "pcre2", "utf8proc", "xxhash", "zstd"]
    for name in embedded + ["vma"] * ("libsparkinfer-vulkan.so" in modules):
        assert "Copyright" in (documents / f"third-party/{name}.txt").read_text()

    run(*dpkg, "--purge", "sparkinfer", env=env)
    assert not files_in(root / "usr")
