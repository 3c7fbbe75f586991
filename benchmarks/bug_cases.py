"""The bugs of benchmarks/bugs.py. They are held out: whoever tunes prompts or tools should not read this file."""

from benchmarks.bug_judge import Case


def case(name, path, source, *, fix, tests, held_out, test_path=None, others=None):
    """A case whose tests are one assertion each, by name."""
    module = path.removesuffix(".py").replace("/", ".")
    functions = sorted(line[4:].partition("(")[0] for line in source.splitlines() if line.startswith("def "))

    def test_file(checks):
        used = ", ".join(each for each in functions if any(f"{each}(" in check for check in checks.values()))
        bodies = "".join(f"\n\ndef test_{title}():\n    assert {check}\n" for title, check in checks.items())
        return f"from {module} import {used}\n{bodies}"

    files = {path: source.lstrip(), test_path or f"test_{path}": test_file(tests), **(others or {})}
    return Case(name, files, path, fix, test_file(dict(enumerate(held_out))))


CASES = [
    case(
        "bug-01",
        "paging.py",
        '''
def page(items, number, size):
    """The items on a page. The first page is number 1."""
    start = (number - 1) * size
    return items[start : start + size - 1]
''',
        fix=("start + size - 1", "start + size"),
        tests={"first_page": "page([1, 2, 3, 4, 5], 1, 2) == [1, 2]", "past_the_end": "page([1, 2], 5, 2) == []"},
        held_out=["page(list(range(9)), 2, 3) == [3, 4, 5]", "page([7, 8, 9], 2, 2) == [9]", "page([4], 1, 1) == [4]"],
    ),
    case(
        "bug-02",
        "shipping.py",
        '''
def shipping_cost(subtotal):
    """Orders of 50 or more ship free."""
    if subtotal > 50:
        return 0
    return 5


def order_total(subtotal):
    return subtotal + shipping_cost(subtotal)
''',
        fix=("> 50", ">= 50"),
        tests={"small_order": "order_total(20) == 25", "order_of_fifty": "order_total(50) == 50"},
        held_out=["shipping_cost(50) == 0", "shipping_cost(49.5) == 5", "order_total(80) == 80"],
    ),
    case(
        "bug-03",
        "geometry.py",
        """
def area(width, height):
    return width * height


def perimeter(width, height):
    return 2 * (width + width)
""",
        fix=("width + width", "width + height"),
        tests={"area": "area(3, 4) == 12", "perimeter": "perimeter(3, 4) == 14"},
        held_out=["perimeter(10, 1) == 22", "perimeter(2, 2) == 8", "area(5, 6) == 30"],
    ),
    case(
        "bug-04",
        "names.py",
        """
def full_name(first, last):
    return f"{first} {last}"


def initials(name):
    letters = [word[0].upper() for word in name.split()]
    "".join(letters)
""",
        fix=('    "".join', '    return "".join'),
        tests={"full_name": 'full_name("Ada", "Byron") == "Ada Byron"', "initials": 'initials("ada byron") == "AB"'},
        held_out=['initials("one two three") == "OTT"', 'initials("") == ""', 'full_name("A", "B") == "A B"'],
    ),
    case(
        "bug-05",
        "ratings.py",
        '''
def average_rating(ratings):
    """The mean to one decimal place, or 0 for a product with no ratings."""
    return round(sum(ratings) / len(ratings), 1)
''',
        fix=("    return round", "    if not ratings:\n        return 0\n    return round"),
        tests={"mean": "average_rating([4, 5]) == 4.5", "no_ratings": "average_rating([]) == 0"},
        held_out=["average_rating([1, 2, 2]) == 1.7", "average_rating([3]) == 3", "average_rating(()) == 0"],
    ),
    case(
        "bug-06",
        "contacts.py",
        """
def make_contact(name, email):
    return {"name": name, "email": email.lower()}


def address_line(contact):
    return contact["name"] + " <" + contact["mail"] + ">"
""",
        fix=('contact["mail"]', 'contact["email"]'),
        tests={
            "make_contact": 'make_contact("Jo", "JO@example.com") == {"name": "Jo", "email": "jo@example.com"}',
            "address_line": 'address_line(make_contact("Jo", "jo@example.com")) == "Jo <jo@example.com>"',
        },
        held_out=['address_line({"name": "Al", "email": "al@example.org"}) == "Al <al@example.org>"'],
    ),
    case(
        "bug-07",
        "store/stock.py",
        """
def units_in_stock(shelves):
    total = 0
    for shelf in shelves:
        total = shelf["units"]
    return total
""",
        fix=("total = shelf", "total += shelf"),
        tests={
            "no_shelves": "units_in_stock([]) == 0",
            "two_shelves": 'units_in_stock([{"units": 3}, {"units": 4}]) == 7',
        },
        held_out=['units_in_stock([{"units": n} for n in (1, 2, 9)]) == 12', 'units_in_stock([{"units": 5}]) == 5'],
        test_path="tests/test_stock.py",
        others={
            "store/__init__.py": "",
            "store/labels.py": 'def shelf_label(aisle, number):\n    return f"{aisle}-{number:02d}"\n',
            "tests/__init__.py": "",
        },
    ),
    case(
        "bug-08",
        "scores.py",
        '''
def top_scores(scores, count):
    """The highest scores, best first."""
    return sorted(scores)[:count]
''',
        fix=("sorted(scores)", "sorted(scores, reverse=True)"),
        tests={"top_two": "top_scores([40, 90, 70], 2) == [90, 70]", "no_scores": "top_scores([], 3) == []"},
        held_out=["top_scores([1, 5, 3, 5], 3) == [5, 5, 3]", "top_scores([2, 8], 5) == [8, 2]"],
    ),
    case(
        "bug-09",
        "access.py",
        '''
from roles import is_editor


def can_publish(user):
    """Only editors whose account is active may publish."""
    return is_editor(user) or user["active"]
''',
        fix=(") or user", ") and user"),
        tests={
            "active_editor": 'can_publish({"role": "editor", "active": True})',
            "active_reader": 'not can_publish({"role": "reader", "active": True})',
        },
        held_out=[
            'not can_publish({"role": "editor", "active": False})',
            'can_publish({"role": "admin", "active": True})',
        ],
        others={"roles.py": 'def is_editor(user):\n    return user["role"] in ("editor", "admin")\n'},
    ),
    case(
        "bug-10",
        "clock/durations.py",
        """
def to_minutes(text):
    hours, minutes = text.split(":")
    return int(hours) * 60 + minutes


def to_text(minutes):
    return f"{minutes // 60}:{minutes % 60:02d}"
""",
        fix=("60 + minutes", "60 + int(minutes)"),
        tests={"to_minutes": 'to_minutes("1:30") == 90', "to_text": 'to_text(65) == "1:05"'},
        held_out=['to_minutes("0:07") == 7', 'to_minutes("12:00") == 720', 'to_text(600) == "10:00"'],
        test_path="tests/test_durations.py",
        others={"clock/__init__.py": "", "tests/__init__.py": ""},
    ),
    case(
        "bug-11",
        "passwords.py",
        """
def has_digit(text):
    for character in text:
        if character.isdigit():
            return True
        return False


def is_strong(password):
    return len(password) >= 8 and has_digit(password)
""",
        fix=("        return False", "    return False"),
        tests={"too_short": 'not is_strong("1abc")', "long_with_a_digit": 'is_strong("sunflower7")'},
        held_out=['has_digit("a1b")', 'not is_strong("sunflowers")', 'not is_strong("ab1")', 'is_strong("4seasons")'],
    ),
    case(
        "bug-12",
        "report.py",
        """
from maths import percent


def progress(done, total):
    return f"{percent(total, done)}% done"
""",
        fix=("percent(total, done)", "percent(done, total)"),
        tests={"finished": 'progress(4, 4) == "100% done"', "a_quarter": 'progress(1, 4) == "25% done"'},
        held_out=['progress(3, 10) == "30% done"', 'progress(0, 5) == "0% done"'],
        others={"maths.py": "def percent(part, whole):\n    return round(100 * part / whole)\n"},
    ),
]
