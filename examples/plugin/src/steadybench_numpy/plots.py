from matplotlib.figure import Figure


def throughput(table):
    """Gets `sorting.csv`, failed rows included."""
    figure = Figure(layout="constrained")
    axes = figure.subplots()
    timed = table[table["status"] == "ok"].sort_values("size")
    for (kind, device), rows in timed.groupby(["kind", "device"]):
        axes.semilogx(rows["size"], rows["elements_per_s"] / 1e6, "o-", label=f"{kind} on {device}")
        axes.legend()
    axes.set(title="np.sort", xlabel="elements", ylabel="million elements per second", ylim=0)
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.minorticks_off()
    return figure
