from unittest import TestCase

from .catalogue import matching, page, reserve
from .orders import total

PRODUCTS = ["Teapot", "Mug", "Green tea", "Kettle", "Tray"]


class Orders(TestCase):
    def test_small_orders_pay_for_shipping(self) -> None:
        self.assertEqual(total([(900, 2), (350, 1)], 0), 2649)
        self.assertEqual(total([(4999, 1)], 0), 5498)

    def test_shipping_is_free_from_5000(self) -> None:
        self.assertEqual(total([(2500, 2)], 0), 5000)

    def test_large_orders_ship_free(self) -> None:
        self.assertEqual(total([(2500, 3)], 0), 7500)

    def test_a_discount_comes_off_the_goods(self) -> None:
        self.assertEqual(total([(1000, 2)], 10), 2299)

    def test_a_discount_is_capped(self) -> None:
        self.assertEqual(total([(1000, 2)], 80), 1499)


class Catalogue(TestCase):
    def test_pages_hold_every_product_once(self) -> None:
        self.assertEqual(page(PRODUCTS, 1, 3), ["Teapot", "Mug", "Green tea"])
        self.assertEqual(page(PRODUCTS, 2, 3), ["Kettle", "Tray"])
        self.assertEqual(page(PRODUCTS, 2, 2), ["Green tea", "Kettle"])

    def test_search_ignores_case(self) -> None:
        self.assertEqual(matching(PRODUCTS, "TEA"), ["Green tea", "Teapot"])

    def test_an_order_comes_out_of_the_stock(self) -> None:
        self.assertEqual(reserve(7, 2), (2, 5))

    def test_the_stock_never_goes_below_zero(self) -> None:
        self.assertEqual(reserve(3, 5), (3, 0))
