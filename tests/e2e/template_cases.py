"""Templates that try each feature of the language. Python's Jinja2 says what they should give."""

# Each is printed inside {{ }}.
EXPRESSIONS = {
    "literals": [
        r"""'a\n\t\x41\u00e9\U0001F642\101\q\'' "b\"" """,
        "[1, 2.5, 'a', none, true, False, (), (1,), (1, 2), {}, {'a': {'b': [1,]}}]",
        "1_000, 0x1F, 0o17, 0b11, 1e3, 1.5e-7, 1e16, 1e15, 0.0001, 0.1 + 0.2, -0.0, 2 / 3",
        r"""["it's", 'say "x"', 'both \' "', 'é\x00\x7f\xa0\u200b🙂\\']""",
        "{1: 'a', 1.0: 'b', true: 'c', '1': 'd', (1, 2): 'e', none: 'f'}",
        "[missing], missing, '}}', {'a': {'b': 1}}",
    ],
    "arithmetic": [
        "1 + 2 * 3 - 4, 7 / 2, 7 // 2, -7 // 2, 7 // -2, -7 % 3, 7 % -3, -7.5 // 2, -7.5 % 2",
        "2 ** 10, 2 ** -1, 2 ** 3 ** 2, 2.0 ** 0.5, - - 3, +3, true + true, -3 | abs",
        "'ab' * 2, 2 * 'ab', 'a' * -1, [1] * 2, [1] + [2], (1,) + (2,), 1 ~ 2 * 3 ~ none ~ [1]",
        "'a' + 'b' | upper + 'c', '<' + '<' | safe, '<' ~ '<' | safe, '<&\"' | e | e",
        "2.5 - 1, 1 - 0.25, 1.5 * 3, 0.1 * 0.2",
        "'{:b} {:o} {:+d} {:+.1f}'.format(5, 9, 3, 2.0), '%+d' % 4, [1].copy(), {'a': 1}.copy()",
    ],
    "logic": [
        "1 < 2 < 3, 3 > 2 > 2, 1 == 1.0, 'a' != 'b', [1, 2] < [1, 3], 'é' >= 'z', 2 <= 2",
        "[1] == (1,), {'a': 1, 'b': 2} == {'b': 2, 'a': 1}, none == missing, missing == other",
        "0 or '' or [] or 'x', 1 and 'y', none and 1, not 0, not 1 == 2, not 'a' in 'abc'",
        "'b' in 'abc', 2 not in [1], 'a' in {'a': 0}, 1 in missing, '' in ''",
        "1 if 0 else 2 if 0 else 3, (1 if 0) is defined, 'y' if [] | select else 'n'",
    ],
    "access": [
        "messages[0].role, messages.0['role'], messages[-1].content, messages[9] is defined",
        "'héllo'[1], 'héllo'[-1], 'héllo'[1:3], 'héllo'[::-1], 'héllo'[-2:], 'héllo'[4:1:-2]",
        "[1, 2, 3][1:], [1, 2, 3][:-1], [1, 2, 3][::2], [1, 2, 3][9:], (1, 2)[-9:9], [][::-1]",
        "{'items': 1}['items'], {'items': 1}.items is callable, none.x is defined, 'a'.b",
        "[[1, [2]]].0.1.0, {'a': 1} | attr('a') is defined, namespace(a=1)['a']",
        "messages[1], tools",
    ],
    "string methods": [
        r"' a b \n'.strip(), '\u3000a\x1f'.strip(), 'éaé'.lstrip('é'), 'abc'.rstrip('cb')",
        "' a  b c '.split(), ' a b c '.split(none, 1), ' a b c '.rsplit(none, 1), ''.split()",
        "'a,b,,c'.split(','), 'a,b,c'.split(',', 1), 'a,b,c'.rsplit(',', maxsplit=1)",
        r"'a\nb\r\nc\u2028d\n'.splitlines(), 'a\r\nb'.splitlines(true)",
        "'a=b=c'.partition('='), 'a=b=c'.rpartition('='), 'a'.partition('='), 'a'.rpartition('=')",
        "'abc'.startswith(('x', 'a')), 'abc'.startswith('b', 1), 'abc'.endswith('bc')",
        "'éaba'.find('a'), 'éaba'.rfind('a'), 'éaba'.find('a', 2), 'a'.find('x'), 'ab'.index('b')",
        "'aaaa'.count('aa'), 'aaa'.replace('a', 'b', 2), 'éa'.replace('', '-')",
        "'éß x'.upper(), 'ÉA'.lower(), \"it's a-b\".title(), 'éA b'.capitalize()",
        "'12'.isdigit(), ''.isdigit(), 'é'.isalpha(), 'a1'.isalnum(), 'a1'.islower()",
        "' '.isspace(), 'A'.isupper(), '1'.isdecimal(), 'aba'.rindex('a')",
        "'é'.center(4, '*'), 'ab'.center(5), 'a'.ljust(3), 'a'.rjust(3, '0'), '-1'.zfill(4)",
        "'-'.join(['a', 'b']), 'ab'.removeprefix('a'), 'ab'.removesuffix('b')",
    ],
    "formatting": [
        "'{} {} {{}} {x}'.format(1, 'a', x=[1]), '{1}{0!r}'.format('a', 'b')",
        "'{:>4}|{:*^5}|{:03d}|{:.2f}|{:+}|{:x}|{:3}'.format('a', 'b', -7, 2.675, 1, 255, 'c')",
        "'%s %r %d%% %5.1f %-3s| %03d %X' % ('a', 'b', 2.9, 1.25, 'c', 7, 255), '%s' % [1]",
        "'%(a)s' % {'a': 1}, '%s-%s' | format(1, 2), '%.2s %e %g' % ('éab', 1234.5, 0.00001)",
    ],
    "container methods": [
        "{'a': 1}.get('a'), {'a': 1}.get('b'), {}.get('b', 2), [1, 2, 1].count(1), [1, 2].index(2)",
        "{'b': 1, 'a': 2}.items() | list, {'b': 1}.keys() | list, {'b': 1}.values() | list",
        "dict(a=1), dict([('a', 1)], b=2), dict(**{'a': 1}), range(*[1, 3]) | list",
        "range(3) | list, range(5, 0, -2) | list, range(0) | list",
    ],
    "scalar filters": [
        "missing | default('d'), none | default('d'), '' | d('d', true), missing | default",
        "'12' | int, ' -1.9 ' | int, 'x' | int(7), 2.9 | int, '0x1f' | int(base=16), none | int",
        "'1.5' | float, 'x' | float, 2 | float, 2.5 | round, 2.675 | round(2), 3 | round",
        "2.11 | round(1, 'ceil'), 2.19 | round(1, 'floor'), none | string, 1.0 | string",
        "' a ' | trim, 'xax' | trim('x'), none | trim, \"it's a-b\" | title, 'aB' | capitalize",
        r"'a\n\nb\n' | indent(2), 'a\n\nb' | indent('>', true, true), 'a' | center(4)",
        "'foo bar baz qux' | truncate(9), 'foo bar baz qux' | truncate(9, true, '…', 0)",
        "'a_b c, é' | wordcount, 'aba' | replace('a', 1, 1), 'Ab' | lower",
    ],
    "tojson": [
        r"""{'é"\\': ['<\n\x01\x7f🙂', 1.0, none, true, (), {}], 1: 2, none: 3} | tojson""",
        r"'é\x7f🙂' | tojson(ensure_ascii=true), [1, [2, []], {'a': {}}] | tojson(indent=2)",
        "{'b': 1, 'a': [1, 2]} | tojson(separators=(',', ':'), sort_keys=true)",
        r"[1, 2] | tojson(indent='\t'), [1] | tojson(indent=0), tools | tojson",
    ],
    "sequence filters": [
        "'éa' | length, [1] | count, {} | length, missing | length, 'éa' | list, {'a': 1} | list",
        "[1, 2] | first, 'ab' | last, [] | first is defined, 'éa' | reverse",
        "[1, 2] | reverse | list",
        "[1, 'a'] | join(', '), messages | join('/', attribute='role'), missing | join",
        "['b', 'A', 'a'] | sort, ['b', 'C'] | sort(case_sensitive=true), [1, 3] | sort(true)",
        "[{'a': 2, 'b': 1}, {'a': 1, 'b': 2}, {'a': 1, 'b': 0}] | sort(attribute='a,b')",
        "{'b': 1, 'A': 2} | dictsort, {'b': 1, 'A': 2} | dictsort(by='value', reverse=true)",
        "['a', 'A', 1, 1.0] | unique | list, [2, 1, 3] | min, ['a', 'B'] | max, [1, 2.5] | sum",
        "messages | map(attribute='role') | map('upper') | list, ['a'] | map('center', 3) | list",
        "tools | map(attribute='function.name') | list",
        "[{}] | map(attribute='a', default=1) | list",
        "[0, 1, 2] | select | list, [1, 2] | reject('odd') | list, [1, 2] | select('>', 1) | list",
        "messages | selectattr('role', 'in', ['user']) | list, none | selectattr('a') | list",
        "[{'a': 0}, {'a': 1}] | rejectattr('a') | list, {'a': 1} | items | list",
        "missing | items | list, [1, 2, 3] | batch(2) | list, [1, 2, 3] | batch(2, 0) | list",
    ],
    "tests": [
        "4 is even, 3 is odd, 9 is divisibleby 3, 9 is divisibleby(2), 1 is in [1], 1 is not eq 2",
        "'a' is lower, 'A' is upper, none is sameas none, 1 is sameas true",
        "1 is lt 2 and 2 is ge 2",
        "'trim' is filter, 'odd' is test, 'x' is filter, range is callable, 'a' | safe is escaped",
    ],
    "globals": ["strftime_now('%Y %%, é') | length, documents, add_generation_prompt, bos_token"],
}

KINDS = "defined undefined none boolean true false integer float number string mapping sequence"

STATEMENTS = {
    "kinds": "{% for v in [missing, none, true, false, 0, 1.5, 'a', [], (), {}] %}"
    + "".join(f"{{{{ v is {kind} }}}} " for kind in [*KINDS.split(), "iterable", "callable"])
    + "\n{% endfor %}",
    "block trimming": "a\n  {% if true %}\n  b\n\t{% endif %}\n  {# c #}\n  {{ 'd' }}\n"
    " e {% if 1 %} \n  {% endif %}  {% if 1 %}f{% endif %}\n\n\n",
    "signs": "a \n {%- if 1 -%} \n b\n  {%+ endif +%}\n c {{- 1 -}} \n"
    " {#- x -#} d {#+ y +#}\n{{+ 2 }}",
    "line ends": "a\r\n{% if 1 %}\r\nb\rc{{ 'x\r\ny' }}{% endif %}\r\n",
    "raw": "a\n {% raw %}\n{{ x }}{% if %}\n  {% endraw %}\n"
    "b {%- raw -%} c {%- endraw -%} d { } }}",
    "if": "{% for n in range(4) %}{% if n == 0 %}a{% elif n == 1 %}b{% elif n == 2: %}c"
    "{% else %}d{% endif %}{% endfor %}",
    "loop": "{% for c in 'éab' %}{{ loop.index, loop.index0, loop.revindex, loop.revindex0,"
    " loop.first, loop.last, loop.length, loop.previtem, loop.nextitem, loop.cycle(1, 2),"
    " loop.changed(c > 'z') }}{% endfor %}",
    "loop filter": "{% for a, (b, c) in [(1, 'xy'), (2, 'zw'), (3, 'uv')] if a != 2 %}"
    "{{ loop.index }}/{{ loop.length }}{{ c }}{% endfor %}{% for a in [] %}{% else %}e{% endfor %}",
    "loop controls": "{% for a in range(3) %}{% for b in range(9) %}{% if b == 1 %}{% continue %}"
    "{% elif b > 2 %}{% break %}{% endif %}{{ a }}{{ b }} {% endfor %}{{ loop.index }}{% endfor %}"
    "{% for a in [1] %}{% break %}{% else %}else{% endfor %}",
    "recursive loop": "{% for a in [1, [2, [3]]] recursive %}{% if a is iterable %}({{ loop(a) }})"
    "{% else %}{{ a }}@{{ loop.depth }}{% endif %}{% endfor %}",
    "scopes": "{% set x = 1 %}{% for a in 'ab' %}{{ x }}{% set x = x + 1 %}{{ x }}{% endfor %}"
    "{{ x }}"
    "{% if 1 %}{% set x = 5 %}{% endif %}{% with x = 7, y = x %}{{ x, y }}{% endwith %}{{ x, a }}"
    "{% generation %}{% set x = 9 %}{{ x }}{% endgeneration %}{{ x }}",
    "set": "{% set a, b = 1, 2 %}{% set c %} x{{ a }} {% endset %}{% set d | trim | upper %} y "
    "{% endset %}{{ b, c, d }}{% filter upper | replace('A', '-') %}ab{% endfilter %}",
    "namespace": "{% set ns = namespace({'a': 1}, b=[]) %}{% set same = ns %}{% for n in [1, 2] %}"
    "{% set ns.b = ns.b + [n] %}{% endfor %}{% set ns.self = ns %}{{ same.self.b, ns.a, ns.c }}",
    "macros": "{% macro f(a, b=a + 1, c=none) %}{{ a, b, c, late, inner }}{% endmacro %}"
    "{% set late = 1 %}{% for inner in [1] %}{{ f(1) }}{% endfor %}{{ f(c=3, a=2) | length }}"
    "{% macro g(a) %}{{ a is defined, varargs, kwargs }}{% endmacro %}{{ g() }}{{ g(1, 2, x=3) }}",
    "recursive macro": "{% macro f(n) %}{% if n %}{{ n }} {{ f(n - 1) }}{% endif %}{% endmacro %}"
    "{{ f(100) }}",
    "call": "{% macro f(n) %}<{{ caller(n + 1) }}>{% endmacro %}"
    "{% call(m) f(1) %}{{ m }}{% endcall %}",
    "joiner": "{% set comma = joiner() %}{% for a in 'abc' %}{{ comma() }}{{ a }}{% endfor %}",
    "long chain": "{{ " + " + ".join(["'a'"] * 150) + " }}",
    "unused unknown filter": "{% if false %}{{ 1 | novel }}{% endif %}x",
}

# Jinja2 refuses each of these too. The words are those of our message.
MISTAKES = [
    ("{{ missing.a }}", "'missing' is undefined"),
    ("{{ messages[0].a.b }}", "has no attribute 'a'"),
    ("{{ 'a' + missing }}", "'missing' is undefined"),
    ("{{ 'a' + 1 }}", "cannot add 'str' and 'int'"),
    ("{{ 'a' < 1 }}", "cannot order 'str' and 'int'"),
    ("{{ 1 // 0 }}", "division by zero"),
    ("{{ 'a' in none }}", "not a container"),
    ("{{ 1 | novel }}", "no filter named 'novel'"),
    ("{{ 1 is novel }}", "no test named 'novel'"),
    ("{{ 'a' | trim(sides=1) }}", "no argument 'sides'"),
    ("{{ missing | tojson }}", "'missing' is undefined"),
    ("{{ messages.append(1) }}", "has no attribute 'append'"),
    ("{{ range(100001) }}", "longer than 100000"),
    ("{{ raise_exception('Roles must alternate — é') }}", "Roles must alternate — é"),
    ("{% for a in none %}{% endfor %}", "not iterable"),
    ("{% set a, b = [1] %}", "cannot unpack 1 values"),
    ("{% set messages.a = 1 %}", "namespace"),
    ("{% macro f() %}{% endmacro %}{{ f(1) }}", "takes at most 0"),
    ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recurses too deeply"),
    ("{% include 'other.jinja' %}", "unknown or misplaced tag 'include'"),
    ("{% if 1 %}\n\n", "never closed with 'endif'"),
    ("{% if 1 %}{% endfor %}", "misplaced tag 'endfor'"),
    ("{% break %}", "outside a loop"),
    ("{{ 'a }}", "string is never closed"),
    ("{{ 1 + }}", "expected an expression"),
    ("{{ [1 2] }}", "expected ',' or ']'"),
    ("{{ 1 ? 2 }}", "unexpected character '?'"),
    ("{# a", "comment is never closed"),
]
