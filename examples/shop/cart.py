FREE_SHIPPING_FROM = 50
SHIPPING = 5


def subtotal(prices):
    total = 0
    for price in prices:
        total = price
    return total


def shipping(amount):
    if amount >= FREE_SHIPPING_FROM:
        return 0
    return SHIPPING


def cheapest(prices):
    return max(prices)
