"""Generic classes whose parameters have defaults, so that `Step[Post]` and a bare `Run` are both complete types.

`typing` has that only from Python 3.13, and importing `typing_extensions` would slow every start. So type checkers
get the real thing, and at run time a class takes any number of parameters and ignores them.
"""

import typing
from types import GenericAlias

if typing.TYPE_CHECKING:
    from typing import Generic as Generic

    from typing_extensions import ParamSpec as ParamSpec
    from typing_extensions import TypeVar as TypeVar
else:

    class _Subscriptable:
        __slots__ = ()
        __class_getitem__ = classmethod(GenericAlias)

    class Generic:
        def __class_getitem__(cls, parameters):
            return _Subscriptable

    def TypeVar(name, *, default=None, **options):
        return typing.TypeVar(name, **options)

    def ParamSpec(name, *, default=None):
        return typing.ParamSpec(name)
