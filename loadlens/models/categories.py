"""Display titles of the appliance categories."""

CATEGORY_TITLES = {
    "tv": "TV",
    "computer": "Computers",
    "refrigeration": "Fridge and freezer",
    "hvac": "Heating and cooling",
    "water_heating": "Water heating",
    "ev": "Car charging",
    "other": "Everything else",
    "kitchen": "Kitchen",
    "laundry": "Laundry",
    "dishwasher": "Dishwasher",
    "lighting": "Lighting",
    "electronics": "Electronics",
}


def get_category_title(category: str) -> str:
    """Return the title of `category`, or `category` itself if it is user-defined."""
    return CATEGORY_TITLES.get(category, category)
