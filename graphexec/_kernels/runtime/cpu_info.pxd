from .kernel cimport Int

cdef Int l1_bytes, l2_bytes  # of data, for one core
cdef bint spare_adders  # whether vector additions run beside multiply-adds, on pipes of their own
