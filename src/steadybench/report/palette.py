"""The colours, marks and dashes of all plots."""

# Okabe and Ito's palette without its yellow, which vanishes on white.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
# For more numbers in order than there are colours: from dark blue through red to amber, ever lighter.
ORDERED = (
    *("#10106b", "#2a2fb5", "#5a3fd0", "#8238b8", "#a52c94", "#c42f6e"),
    *("#d9414a", "#e65c28", "#eb7d14", "#e69a00", "#cfae10", "#b0bd35"),
)
NEUTRAL = "#737373"  # for a mark that stands for no model
MARKERS = ("o", "s", "^", "D", "v", "P", "X", "*")  # 7 colours and 8 markers pair up in 56 ways
MORE_MARKERS = (*MARKERS, "<", ">", "p", "h", "d")  # where marks alone must tell series apart
DASHES = ("-", "--", ":", "-.")
