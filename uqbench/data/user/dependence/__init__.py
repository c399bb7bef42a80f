"""Find rows that depend on one another, on which a random split would flatter a model.

`search.find_dependence` is the one entry, for tables, arrays and images alike. It looks for three
kinds of dependence: several rows of one unit, such as a patient (units.py), an order in time
(order.py), and exact or near copies (copies.py), which among photos include further shots of one
scene (shots.py). Each first screens by the similarity of pairs of rows (rows.py), and confirms a
doubtful case with a quick forest (probe.py).
"""
