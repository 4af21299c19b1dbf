"""NumPy versions of the functions in example.c. Each takes the C function's arguments, in order."""


def scale_add(n, alpha, x, y):
    y += alpha * x


def column_major_trace(a):
    return a.trace()
