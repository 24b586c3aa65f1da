"""arrays.py SECONDS: NumPy's linear algebra, sorting, transforms, and calls back into Python."""

import sys
import time

import numpy

matrix = numpy.random.default_rng(1).random((300, 300))
while time.process_time() < float(sys.argv[1]):
    numpy.linalg.solve(matrix @ matrix.T, numpy.sort(matrix))
    numpy.fft.fft2(matrix)
    numpy.vectorize(lambda value: value * 2)(matrix)
