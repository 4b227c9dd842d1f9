"""The codec of src/values in pure Python, for clients that have no native module.

A general CBOR library would not do: it builds tagged values by its own rules, with no bound on
their size. tests/values/test_portable.py holds the two codecs to the same results.
"""

from stepbox._values.portable.decoding import decode
from stepbox._values.portable.encoding import Encoded, encode

__all__ = ["Encoded", "decode", "encode"]
