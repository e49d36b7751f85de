"""Tells the API reference that a function under ``@lazy`` is an attribute."""

import griffe


class LazyAttributes(griffe.Extension):
    def on_function_instance(self, *, func, **_):
        if any(decorator.callable_path.endswith("lazy") for decorator in func.decorators):
            attribute = griffe.Attribute(
                func.name,
                annotation=func.returns,
                docstring=func.docstring,
                lineno=func.lineno,
                endlineno=func.endlineno,
            )
            func.parent.set_member(func.name, attribute)
