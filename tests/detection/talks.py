"""Conversations in which hardly a phrase comes twice. Only their meaning tells the stuck ones from the rest."""

from tests.detection.runs import say


def dialogue(one, other, lines):
    return [say(*((one, line, other), (other, line, one))[at % 2]) for at, line in enumerate(lines)]


STUCK = {
    "a stand-off": dialogue(
        "buyer",
        "vendor",
        [
            "Could you send over the signed contract?",
            "We need your purchase order before we can sign.",
            "Please forward the executed agreement to me.",
            "Signing has to wait until an order to purchase reaches us.",
            "I am still waiting to receive the contract with your signature.",
            "Without a PO from your side, nobody here may sign.",
            "Kindly return a countersigned copy of our agreement.",
            "Issue the purchase order first, and then a signature follows.",
            "When will the signed paperwork for this deal be sent?",
            "It gets signed once your purchasing order has arrived.",
            "Mail me that contract, duly signed, as soon as possible.",
            "Our policy demands an official purchase order prior to signing.",
            "Can I finally get the agreement back with signatures on it?",
            "As before: no purchase order, no signed document.",
            "Do deliver your signed version of the contract today.",
            "Signatures come only after we hold your order for the purchase.",
        ],
    ),
    "meaning to start": [
        say("analyst", line)
        for line in [
            "I should examine the sales data to find out why revenue fell.",
            "Let me analyse our sales figures and identify the reason for the decline.",
            "The next step is investigating what caused revenue to drop.",
            "To explain the fall in income, a study of sales numbers is needed.",
            "I'll dig into why sales went down by going through the records.",
            "Understanding this revenue decrease requires looking at what was sold.",
            "Time to review sales statistics for the cause of lower earnings.",
            "My task: determine, from sales reports, what drove the downturn.",
            "Now I am going to research the reasons behind shrinking revenues.",
            "First, inspect sales results so as to learn why takings slumped.",
            "An analysis of declining sales will reveal where revenue was lost.",
            "I intend to work out the source of the revenue dip using sales data.",
        ]
    ],
}

MOVING = {
    "a design review": dialogue(
        "architect",
        "reviewer",
        [
            "I propose caching product pages in memory to cut database load.",
            "How would the cache learn that a product has changed?",
            "Each product update publishes a message that evicts the cached page.",
            "If that message is lost, the cache serves a stale price for ever.",
            "Then cached pages also expire, say after a few minutes.",
            "When a popular page expires, many requests will hit the database at once.",
            "One request refreshes the cache while the others get the old page.",
            "Logged-in customers see personal discounts, which must not be cached.",
            "We cache the page without prices and fetch the discount separately.",
            "That adds a request per page view. Can the pricing service bear it?",
            "Only for logged-in customers, who are a tenth of the traffic.",
            "How much memory will the cached pages take on each server?",
            "We keep just the most visited pages, within a fixed memory budget.",
            "After a deploy every cache is cold. Warm them before taking traffic.",
            "Agreed: a server joins the pool once its top pages are cached.",
            "Then I accept the caching design. Write it up for the team.",
        ],
    ),
    "a lesson": dialogue(
        "pupil",
        "tutor",
        [
            "What do plants need for photosynthesis?",
            "Plants need light, water and carbon dioxide for photosynthesis.",
            "Where in the plant does photosynthesis happen?",
            "It happens in the chloroplasts, mostly in the leaves.",
            "What does photosynthesis produce?",
            "Photosynthesis produces glucose and releases oxygen.",
            "Why is chlorophyll needed for photosynthesis?",
            "Chlorophyll absorbs the light whose energy drives the reaction.",
            "Does photosynthesis go on at night?",
            "The light reactions stop at night, though respiration continues.",
            "How does temperature affect the rate of photosynthesis?",
            "Warmth speeds photosynthesis up until its enzymes break down.",
            "Can anything besides plants carry out photosynthesis?",
            "Algae and some bacteria carry out photosynthesis too.",
            "How can I measure photosynthesis in an experiment?",
            "Count the oxygen bubbles that pondweed gives off under a lamp.",
        ],
    ),
}
