"""The middleware's errors, argument checks and query filters."""
import copy
import errno
import operator
import re

REQUIRED, ABSENT = object(), object()
ENOTAUTHENTICATED = 207


class Refused(Exception):
    """A valid call that the server will not carry out."""

    def __init__(self, message, number=errno.EFAULT):
        super().__init__(message)
        self.message, self.number = message, number


class Invalid(Exception):
    def __init__(self, attribute, message, number=errno.EINVAL):
        super().__init__(attribute, message)
        self.attribute, self.message, self.number = attribute, message, number


class NoMatch(Exception):
    pass


class NoMethod(Exception):
    pass


def need(condition, attribute, message, number=errno.EINVAL):
    if not condition:
        raise Invalid(attribute, message, number)


def prop(value, source="LOCAL"):
    return {"parsed": value, "rawvalue": str(value), "value": str(value), "source": source}


class Field:
    """`kind` is a type, a dict of fields, or a list of one field. No value is ever converted."""

    def __init__(self, kind, default=REQUIRED, null=False, among=None, longest=None, pattern=None):
        self.kind, self.default, self.null = kind, default, null or default is None
        self.among, self.longest, self.pattern = among, longest, pattern

    def check(self, value, path):
        if value is ABSENT:
            need(self.default is not REQUIRED, path, "Field required")
            if self.default is ABSENT:
                return ABSENT
            value = copy.deepcopy(self.default)
        if value is None and self.null:
            return None
        kind = self.kind if isinstance(self.kind, type) else type(self.kind)
        need(type(value) is kind, path, f"Input should be a valid {kind.__name__}")
        need(self.among is None or value in self.among, path, f"Input should be one of {self.among}")
        need(not self.longest or len(value) <= self.longest, path,
             f"String should have at most {self.longest} characters")
        need(not self.pattern or re.fullmatch(self.pattern, value), path,
             f"String should match pattern '{self.pattern}'")
        if isinstance(self.kind, list):
            return [self.kind[0].check(item, f"{path}.{i}") for i, item in enumerate(value)]
        if isinstance(self.kind, dict):
            for key in value:
                need(key in self.kind, f"{path}.{key}", "Extra inputs are not permitted")
            checked = {key: field.check(value.get(key, ABSENT), f"{path}.{key}")
                       for key, field in self.kind.items()}
            return {key: item for key, item in checked.items() if item is not ABSENT}
        return value


class Method:
    """A function with its arguments, in order, under the names that REST knows them by."""

    def __init__(self, function, /, **arguments):
        self.function, self.arguments = function, arguments

    def __call__(self, *params):
        if len(params) > len(self.arguments):
            raise Refused(f"Too many arguments (expected {len(self.arguments)}, found {len(params)})")
        padded = [*params, *[ABSENT] * len(self.arguments)]
        return copy.deepcopy(self.function(*(field.check(value, name) for value, (name, field)
                                             in zip(padded, self.arguments.items()))))


OPERATORS = {
    "=": operator.eq, "!=": operator.ne, ">": operator.gt, ">=": operator.ge, "<": operator.lt,
    "<=": operator.le, "in": lambda a, b: a in b, "nin": lambda a, b: a not in b,
    "~": lambda a, b: a is not None and re.match(b, a), "^": lambda a, b: a is not None and a.startswith(b),
    "$": lambda a, b: a is not None and a.endswith(b),
    "rin": lambda a, b: a is not None and b in a,
}
QUERY_OPTIONS = {
    "select": Field([Field(str)], []), "order_by": Field([Field(str)], []), "offset": Field(int, 0),
    "limit": Field(int, 0, among=range(10001)), "count": Field(bool, False), "get": Field(bool, False),
    "extra": Field(dict, {}), "force_sql_filters": Field(bool, False),
}


def simple_rules(filters):
    for rule in filters:
        need(isinstance(rule, list) and len(rule) == (2 if rule[:1] == ["OR"] else 3), "filters",
             f"Invalid filter {rule}")
        if len(rule) == 2:
            yield from simple_rules(rule[1])
        else:
            need(rule[1] in OPERATORS, "filters", f"Invalid operation: {rule[1]}")
            yield rule


def passes(row, rule):
    if len(rule) == 2:
        return any(passes(row, branch) for branch in rule[1])
    for key in rule[0].split("."):
        if not isinstance(row, dict) or key not in row:
            return False
        row = row[key]
    return OPERATORS[rule[1]](row, rule[2])


class Query(Method):
    """source(filters, options) returns the rows that the server would load, and may use up filters."""

    def __init__(self, source):
        super().__init__(self.select, filters=Field([Field(list)], []), options=Field(QUERY_OPTIONS, {}))
        self.source = source

    def select(self, filters, options):
        list(simple_rules(filters))
        rows = list(self.source(filters, options))
        for rule in filters:
            rows = [row for row in rows if passes(row, rule)]
        if options["count"]:
            return len(rows)
        for key in reversed(options["order_by"]):
            rows.sort(key=operator.itemgetter(key.lstrip("-")), reverse=key.startswith("-"))
        rows = rows[options["offset"]:][:options["limit"] or None]
        if options["select"]:
            rows = [{key: row[key] for key in options["select"] if key in row} for row in rows]
        if options["get"] and not rows:
            raise NoMatch
        return rows[0] if options["get"] else rows
