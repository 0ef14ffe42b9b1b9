"""Keeps the table of `tests/run guards` in step with the source and the tests."""
import re

import guards


def test_every_guard_can_be_removed_and_names_tests_that_exist():
    found = guards.find_guards()
    assert found.keys() == guards.TESTS.keys()
    for name, path in found.items():
        assert guards.without(name, path.read_text()) != path.read_text(), name
        for test in guards.TESTS[name]:
            if guards.is_unit(test):
                assert (guards.TOP / f"{test}.c").exists(), test
                continue
            file, function = re.fullmatch(r"(.*?)::(?:\w+::)?(\w+).*", test).groups()
            assert f"def {function}(" in (guards.TOP / file).read_text(), test
