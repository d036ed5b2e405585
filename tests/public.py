"""The public names, as the reference lists them."""

import inspect

import xpnn


def public_members(prefix, owner):
    """What a module exports, or what a class has, by the name under which the reference lists it."""
    names = getattr(owner, "__all__", None) or [name for name in vars(owner) if not name.startswith("_")]
    return {f"{prefix}.{name}": getattr(owner, name) for name in names}


def public_names():
    found = {f"xpnn.{name}": getattr(xpnn, name) for name in [*xpnn.__all__, *xpnn._LAZY, "plot"]}
    for prefix, module in list(found.items()):
        if inspect.ismodule(module):
            del found[prefix]
            for name, member in public_members(prefix, module).items():
                is_piece = inspect.isclass(member) and member.__module__ == module.__name__
                if (is_piece or hasattr(module, "__all__")) and not any(member is known for known in found.values()):
                    found[name] = member
    found |= public_members("net", xpnn.Network) | public_members("trainer", xpnn.Trainer)
    return found
