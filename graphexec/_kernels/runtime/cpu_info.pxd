from .kernel cimport Int

cdef Int l1_bytes, l2_bytes  # of data, for one core
