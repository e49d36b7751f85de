# The working part of frozen.lazy. A small fit reads a dozen such attributes, and in Python each
# would cost more than its formula.

from cpython.object cimport PyObject_GenericSetAttr


cdef class Lazy:
    cdef object name, compute

    def __init__(self, name, compute):
        self.name, self.compute = name, compute

    def __get__(self, instance, owner):
        if instance is None:
            return self
        value = self.compute(instance)
        if isinstance(value, ndarray):
            value.setflags(False)
        PyObject_GenericSetAttr(instance, self.name, value)  # past a frozen class's refusal
        return value
