"""Holds the Python and Go bindings against sparkinfer.h, as a C compiler reads it."""

import ctypes
import re
import subprocess
import sys
from pathlib import Path

import pytest
import sparkinfer
from sparkinfer import _header as binding

BINDINGS = Path(__file__).resolve().parents[2]
HEADER = BINDINGS.parent / "include" / "sparkinfer.h"
GO = "".join(p.read_text() for p in BINDINGS.glob("go/*.go") if not p.name.endswith("_test.go"))

PREFIXES = {
    "Status": "ERROR",
    "EventKind": "EVENT",
    "EndReason": "END",
    "RequestFlag": "REQUEST",
    "TokenizeFlag": "TOKENIZE",
}
SCALARS = {
    "void": None,
    "int32_t": ctypes.c_int32,
    "uint32_t": ctypes.c_uint32,
    "uint64_t": ctypes.c_uint64,
    "float": ctypes.c_float,
    "double": ctypes.c_double,
    "status": ctypes.c_int32,
}
# Both send messages as JSON, and take a status from the call that returns it.
UNUSED = {"message", "message_init", "messages", "message_count", "error_status"}
UNUSED |= {"selftest"}  # which selftest_only includes
UNUSED |= {"context_profile_step"}  # which serves `sparkinfer bench`
# A goroutine waits in `next`, cgo has the header's version, and a Go string has a length.
UNUSED_IN_GO = UNUSED | {"chat_set_wake", "EVENT_NONE", "NUL_TERMINATED", "reserved"}
UNUSED_IN_GO |= {"VERSION_MAJOR", "VERSION_MINOR", "VERSION_PATCH"}


def preprocess(*flags):
    return subprocess.check_output(["cc", "-E", "-P", *flags, HEADER], text=True)


def declarations(text, separator):
    """(type, name) of each field or parameter."""
    parts = [part for part in text.split(separator) if part.strip() not in ("", "void")]
    return [re.fullmatch(r"\s*(.*?)(\w+)\s*", part, re.S).groups() for part in parts]


def signature(result, parameters):
    return [result, *(kind for kind, _ in declarations(parameters, ","))]


SOURCE = preprocess()
STRUCTS = {
    name: declarations(body, ";")
    for name, body in re.findall(r"struct sparkinfer_(\w+)\s*{(.*?)}", SOURCE, re.S)
}
CALLBACKS = {
    name: signature(result, parameters)
    for result, name, parameters in re.findall(
        r"typedef (\w+) \(\*sparkinfer_(\w+)\)\((.*?)\)", SOURCE, re.S
    )
}
FUNCTIONS = {
    name: signature(result, parameters)
    for result, name, parameters in re.findall(
        r'"default"\)\)\)([^(]*?)sparkinfer_(\w+)\((.*?)\)', SOURCE, re.S
    )
}
CONSTANTS = {
    *re.findall(r"\bSPARKINFER_(\w+)", SOURCE),
    *re.findall(r"#define SPARKINFER_(\w+)", preprocess("-dM")),
} - {"H", "API"}


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    """The compiler's value for each constant, each struct's size and each field's offset."""
    values = {name: f"SPARKINFER_{name}" for name in CONSTANTS}
    for struct, fields in STRUCTS.items():
        values[struct] = f"sizeof(sparkinfer_{struct})"
        for _, field in fields:
            values[f"{struct}.{field}"] = f"offsetof(sparkinfer_{struct}, {field})"
    source = f'#include <stddef.h>\n#include <stdio.h>\n#include "{HEADER}"\nint main(void) {{\n'
    for value in values.values():
        source += f'printf({value} < 0 ? "%lld\\n" : "%llu\\n", (long long){value});\n'
    program = tmp_path_factory.mktemp("header") / "print"
    subprocess.run(["cc", "-xc", "-", "-o", program], input=source + "}", text=True, check=True)
    return dict(zip(values, map(int, subprocess.check_output([program]).split()), strict=True))


def declared(c_name):
    return getattr(binding, c_name.title().replace("_", ""))


def ctypes_for(c_type):
    """The ctypes types that may stand for a C type."""
    name = re.sub(r"\bconst\b|sparkinfer_|[\s*]", "", c_type)
    stars = c_type.count("*")
    if name in STRUCTS or name in CALLBACKS:
        kinds = [declared(name)]
    elif name == "char":
        kinds, stars = [ctypes.c_char_p, ctypes.c_void_p], stars - 1
    elif stars and (name == "void" or name not in SCALARS):
        kinds, stars = [ctypes.c_void_p], stars - 1
    else:
        kinds = [SCALARS[name]]
    for _ in range(stars):
        kinds = [ctypes.POINTER(kind) for kind in kinds]
    return kinds


def assert_types(name, python_types, c_types):
    for python_type, c_type in zip(python_types, c_types, strict=True):
        assert python_type in ctypes_for(c_type), f"{name}: {c_type}"


def test_the_header_was_read_whole(library):
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True)
    assert set(re.findall(r" T sparkinfer_(\w+)", symbols)) == FUNCTIONS.keys()
    assert len(STRUCTS) == len(re.findall(r"uint32_t size;", SOURCE)) > 0
    assert len(CALLBACKS) == SOURCE.count("(*") > 0


def test_the_generated_files_are_fresh(tmp_path):
    def complaint(*arguments):
        command = [sys.executable, BINDINGS / "generate.py", "--check", *arguments]
        result = subprocess.run(command, capture_output=True, text=True)
        assert (result.returncode == 0) == (result.stderr == "")
        return result.stderr

    assert complaint() == ""
    edited = tmp_path / "sparkinfer.h"
    for old, new, expected in [
        ("uint32_t rank_timeout_ms;", "uint64_t rank_timeout_ms;", "_header.py is stale"),
        ("PATH_PREFILL_FP4", "PATH_PREFILL_FP2", "constants.go is stale"),
        ("SPARKINFER_KV_Q8", "SPARKINFER_NEW_Q8", "none of the GROUPS"),
    ]:
        edited.write_text(HEADER.read_text().replace(old, new))
        assert expected in complaint("--header", edited)


def test_python_structs(compiled):
    assert set(binding.Sized.__subclasses__()) == set(map(declared, STRUCTS))
    for name, fields in STRUCTS.items():
        struct = declared(name)
        assert ctypes.sizeof(struct) == compiled[name], name
        offsets = {field: getattr(struct, field).offset for field, _ in struct._fields_}
        assert offsets == {field: compiled[f"{name}.{field}"] for _, field in fields}
        assert_types(name, [kind for _, kind in struct._fields_], [kind for kind, _ in fields])


def test_python_functions_and_callbacks():
    assert binding.FUNCTIONS.keys() == FUNCTIONS.keys()
    for name, c_types in FUNCTIONS.items():
        assert_types(name, binding.FUNCTIONS[name], c_types)
    for name, c_types in CALLBACKS.items():
        assert_types(name, [declared(name)._restype_, *declared(name)._argtypes_], c_types)
    source = "".join(path.read_text() for path in Path(binding.__file__).parent.glob("*.py"))
    assert FUNCTIONS.keys() - set(re.findall(r"\blib\.(\w+)", source)) <= UNUSED


def test_python_constants(compiled):
    values = {name: value for name, value in vars(binding).items() if type(value) is int}
    for group in binding.Constants.__subclasses__():
        words = "_".join(re.findall("[A-Z][a-z]*", group.__name__)).upper()
        prefix = PREFIXES.get(group.__name__, words)
        values |= {f"{prefix}_{member.name}": member.value for member in group}
    paths = sparkinfer._config.path_bits()
    values |= {f"PATH_{name.upper()}": bit for name, bit in paths.items()}
    assert values == {name: compiled[name] for name in CONSTANTS}


def test_each_status_has_a_python_exception():
    exceptions = [getattr(sparkinfer, name) for name in sparkinfer.__all__ if "Error" in name]
    missing = set(sparkinfer.Status) - {exception.status for exception in exceptions}
    assert missing == {sparkinfer.Status.BUFFER_TOO_SMALL}  # the binding grows its buffers


def test_go_uses_every_declaration():
    """cgo takes layouts and values from the header itself, so only an omission can go wrong."""
    used = set(re.findall(r"\bC\.(?:sparkinfer|SPARKINFER)_(\w+)", GO))
    assert {*FUNCTIONS, *STRUCTS, *CONSTANTS} - used - UNUSED_IN_GO == set()
    for struct in STRUCTS.keys() - UNUSED_IN_GO:
        variable = "(?:info|device)" if struct.endswith("_info") else struct.split("_")[-1]
        fields = {field for _, field in STRUCTS[struct]} - {"size"} - UNUSED_IN_GO
        assert fields - set(re.findall(rf"\b{variable}\.(\w+)", GO)) == set(), struct


def test_go_constants_have_the_names_of_their_values():
    pairs = re.findall(r"^(?:\t|const )([A-Z]\w*) +\w* *= C\.SPARKINFER_(\w+)$", GO, re.M)
    assert len(pairs) > len(CONSTANTS) / 2
    for go_name, c_name in pairs:
        assert go_name.upper().replace("_", "") == re.sub("^ERROR", "ERR", c_name).replace("_", "")
