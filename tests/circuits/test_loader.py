import cirq
import sympy

from cirq_subpure.circuits.loader import Wall, wall_circuit


def test_a_wall_runs_from_the_middle_outwards():
    assert Wall.brick(6, 7, is_complex=False).bonds == (2, 1, 3, 0, 4, 2, 1)


def test_a_narrow_wall_stops_crossing_the_middle():
    assert Wall.brick(4, 7, is_complex=False, crossings=1).bonds == (1, 0, 2, 0, 2, 0, 2)
    assert 1 not in Wall.brick(4, 7, is_complex=False, crossings=0).bonds


def test_walls_lie_side_by_side_and_number_their_symbols_in_order():
    circuit, names = wall_circuit([Wall(1, (), is_complex=True), Wall(2, (0,), is_complex=False)])
    a, b, c = cirq.LineQubit.range(3)
    x = sympy.symbols("x_:6")
    first = [cirq.ry(x[0])(a), cirq.rx(x[1])(a), cirq.ry(x[2])(b), cirq.ry(x[3])(c)]
    assert circuit == cirq.FrozenCircuit(first, cirq.CZ(b, c), cirq.ry(x[4])(b), cirq.ry(x[5])(c))
    assert names == tuple(map(str, x))
