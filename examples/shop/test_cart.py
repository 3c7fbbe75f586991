from cart import cheapest, shipping, subtotal


def test_subtotal():
    assert subtotal([10, 20, 5]) == 35


def test_shipping():
    assert (shipping(20), shipping(50)) == (5, 0)


def test_cheapest():
    assert cheapest([10, 20, 5]) == 5
