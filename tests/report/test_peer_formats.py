import math
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest
from made_tables import row

script = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "peer-formats")))


def cell():
    """The pacer takes 10 ms, `native` in int4 half of that, and the peers of each width 21, 20, 30 and 40."""
    relatives = {script.PACER: 1.0, script.NATIVE["int4"]: 0.5}
    for peers in script.PEERS.values():
        relatives |= dict(zip(peers, (2.1, 2.0, 3.0, 4.0), strict=True))
    return {
        variant: row(
            12.5 * relative,
            **dict(zip(("engine", "dtype", "settings"), variant, strict=True)),
            **{"relative": relative, "relative_to": "pacer", "steady_ms": 10 * relative},
            relative_high=relative * (1 if variant == script.PACER else 1.1),
            **{"binding_limit": "compute", "pct_of_peak_compute": 40.0},
        )
        for variant, relative in relatives.items()
    }


def test_a_ratio_through_the_pacer_has_the_errors_of_both_links(capsys):
    assert script.print_speeds({each: cell() for each in script.CELLS}) == ([], [])
    printed = capsys.readouterr().out
    assert (
        "| 10.0 | llama.cpp int8 flash_attention=off | 20.0 | 2.00x (1.82 to 2.20) | 50% of compute |"
        in printed
    )
    assert "| 5.0 | llama.cpp q4_0 flash_attention=off | 20.0 | 4.00x (3.50 to 4.58) |" in printed


def test_a_peer_that_failed_is_named(capsys):
    timings = {each: cell() for each in script.CELLS}
    timings["batch", 256]["openvino", "int4", ""].update(status="wrong", note="bad logits", relative=math.nan)
    assert script.print_speeds(timings)[0] == ["int4, batch 16 at 256: openvino int4 is wrong: bad logits"]
    assert capsys.readouterr().out.count("some are missing") == 1


@pytest.mark.parametrize(("close", "places"), [(0, [1]), (0.1, [0, 1])])
def test_further_rounds_go_to_the_fastest_peers(close, places):
    peers = {each[place] for each in script.PEERS.values() for place in places}
    assert script.contenders(cell(), close) == peers | {script.NATIVE["int4"]}
