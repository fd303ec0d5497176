"""What scripts/test decides: which paths have changed, which jobs follow, and which skips pass."""

import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from conftest import ROOT
from runner import changes, quick, skips, tidy
from runner.changes import Changes, git, project_files
from runner.jobs import JOBS, touched_jobs
from runner.shell import Shell, StepFailed


def changed(*paths):
    return Changes(frozenset(paths), "a test")


def commit(repository, name):
    (repository / name).write_text(name)
    git(repository, "add", "--all")
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    git(repository, *identity, "commit", "--no-gpg-sign", "--no-verify", "--message", name)
    return git(repository, "rev-parse", "HEAD").strip()


@pytest.fixture
def clone(tmp_path, monkeypatch):
    """A fresh clone of the commits a, b and c, on a machine where nothing has passed."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    git(tmp_path, "init", "origin")
    for name in "abc":
        commit(tmp_path / "origin", name)
    git(tmp_path, "clone", "origin", "clone")
    return tmp_path / "clone"


def test_a_fresh_clone_checks_what_has_not_passed_or_else_its_last_commit(clone):
    assert changes.unchecked_changes(clone).paths == {"c"}
    (clone / "log").write_text("")
    assert changes.unchecked_changes(clone).paths == {"c", "log"}
    (clone / "log").unlink()
    changes.record_pass(git(clone, "rev-parse", "HEAD~2").strip())
    assert changes.unchecked_changes(clone).paths == {"b", "c"}
    changes.record_pass(changes.clean_commit(clone))
    assert changes.unchecked_changes(clone).paths == set()


@pytest.mark.parametrize("has_upstream", [True, False])
def test_local_work_counts_in_whole(clone, has_upstream):
    if not has_upstream:
        git(clone, "remote", "remove", "origin")
    commit(clone, "d")
    commit(clone, "e")
    git(clone, "mv", "a", "renamed")
    (clone / "new é").write_text("")
    assert changes.unchecked_changes(clone).paths == {"d", "e", "a", "renamed", "new é"}
    assert changes.latest_changes(clone).paths == {"a", "renamed", "new é"}
    assert changes.clean_commit(clone) is None


@pytest.mark.parametrize(
    "path, jobs",
    [
        ("LICENSE", set()),
        ("backends/gpu/kernels/norm.cuh", {"images", "gpu", "cuda", "hip"}),
        ("backends/vulkan/shaders/norm.comp", {"gpu", "vulkan"}),
        ("src/chat/reply_parser.cpp", {"faults", "sanitize"}),
        ("tests/e2e/test_placement.py", {"cuda", "ranks"}),
    ],
)
def test_a_path_calls_for_its_jobs(path, jobs):
    assert set(touched_jobs(ROOT, changed(path))) == jobs


@pytest.mark.parametrize(
    "path, selftests, images",
    [
        ("src/chat/reply.cpp", [], {"cuda": [], "hip": []}),
        ("backends/gpu/kernels/norm.cuh", ["emulator-best"], {"cuda": [], "hip": []}),
        ("backends/cuda/hopper.cuh", ["emulator-best"], {"cuda": None, "hip": []}),
        ("backends/hip/scaled_product.cuh", ["gfx950-best"], {"cuda": [], "hip": ["gfx950"]}),
    ],
)
def test_the_quick_tier_takes_only_what_an_edit_needs(path, selftests, images):
    assert quick.selftests_for(changed(path)) == selftests
    assert quick.images_for(changed(path)) == images


def test_each_path_of_a_job_exists():
    files = changes.everything(ROOT)
    assert not [path for job in JOBS.values() for path in job.paths if not files.matching(path)]


def test_clang_tidy_reads_what_includes_a_changed_header(build_dir):
    listing = subprocess.check_output(["ninja", "-C", build_dir, "-t", "deps"], text=True)
    read, sources = tidy.read_dependencies(listing, build_dir), project_files(ROOT, "src/*.cpp")
    chosen = tidy.affected(sources, read, changed("src/text/byte_range.h", "src/plan/lower.cpp"))
    # The first has that header through another one.
    assert {"src/text/pattern.cpp", "src/plan/lower.cpp"} <= set(chosen)
    assert "src/base/platform/clock.cpp" not in chosen
    assert tidy.affected(sources, read, changed("README.md")) == []
    assert tidy.affected(sources, read, changed(".clang-tidy")) == sources


@pytest.fixture
def shell(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    with (tmp_path / "output").open("w") as output:
        yield Shell(output)


@pytest.mark.parametrize(
    "body, passes",
    [
        ("def test(): pytest.skip('there is no CUDA device: no driver')", True),
        ("def test(): pytest.skip('this build has no HIP module')", False),
        ("def test(): pytest.xfail('later')", False),
        ("pytest.importorskip('no_such_package')", False),
    ],
)
def test_pytest_may_skip_only_for_a_listed_reason(shell, tmp_path, body, passes):
    (tmp_path / "test_one.py").write_text(f"import pytest\n{body}\n")
    (tmp_path / "test_two.py").write_text("def test(): pass\n")
    if passes:
        shell.pytest(tmp_path, workers=1)
    else:
        with pytest.raises(StepFailed, match="skipped for a reason"):
            shell.pytest(tmp_path, workers=1)


@pytest.mark.parametrize(
    "reason, properties, passes",
    [
        ("there are no public files", "SKIP_RETURN_CODE 77", True),
        ("there is no QEMU", "SKIP_RETURN_CODE 77", False),
        ("there are no public files", "DISABLED ON", False),
    ],
)
def test_ctest_may_skip_only_for_a_listed_reason(shell, tmp_path, reason, properties, passes):
    tests = f"""
        add_test(sound true)
        add_test(other sh -c "seq 9999; echo skipped: {reason}; exit 77")
        set_tests_properties(other PROPERTIES {properties})
    """
    (tmp_path / "CTestTestfile.cmake").write_text(textwrap.dedent(tests))
    if passes:
        shell.ctest(tmp_path)
    else:
        with pytest.raises(StepFailed, match="skipped for a reason"):
            shell.ctest(tmp_path)


def test_go_may_not_skip():
    events = ['{"Action": "run", "Test": "TestA"}', '{"Action": "skip", "Test": "TestA"}']
    report = skips.read_go_events([*events, '{"Action": "skip", "Package": "without/tests"}'])
    assert report.tests == 1 and [skip.test for skip in skips.judge(report.skips)[1]] == ["TestA"]


@pytest.mark.parametrize(
    "filter, status", [("--test-case=no such", 1), ("--subcase=published*", 77)]
)
def test_a_doctest_program_does_not_pass_without_running(build_dir, filter, status):
    command = [build_dir / "bin/test_chat", "--source-file=*/reply_test.cpp", filter]
    assert subprocess.run(command, env={}, capture_output=True).returncode == status
