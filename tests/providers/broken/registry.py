# Many of these providers hang, and every wait for one runs to its deadline.
TIME_SCALE = 0.2

BROKEN = {}


def breaks(*rules, cases=None):
    """Register a provider that breaks `rules[0]`. A finding for any of `rules` counts.

    `cases` is a pattern for the ids of the cases to run. By default they are all the cases of
    `rules[0]` that do not need `--long`.
    """

    def register(cls):
        assert cls.__name__ not in BROKEN
        cls.rules, cls.cases = rules, cases
        BROKEN[cls.__name__] = cls
        return cls

    return register
