"""Show in the API reference the docstrings that `inherit_docs` puts together at import."""

import griffe


class InheritedOptions(griffe.Extension):
    def on_class(self, *, cls, **_):
        if any(decorator.callable_path.endswith("inherit_docs") for decorator in cls.decorators):
            cls.docstring.value = griffe.dynamic_import(cls.path).__doc__
