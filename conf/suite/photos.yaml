# Samples of public sets of photos, which docs/sweeps.md credits. The OOD sets follow from rules, and
# from no result. Near: the third of every five classes, in alphabetical order, is held out. Where
# the classes are grades, the most alike other set takes their place. Far: two unrelated sets.
dataset: public_photos
datasets:
  - {source: clothing, holdout: [longsleeve, shorts], borrow: [flowers, eurosat]}
  - {source: eurosat, holdout: [HerbaceousVegetation, Residential], borrow: [flowers, clothing]}
  - {source: flowers, holdout: [roses], borrow: [clothing, eurosat]}
  - source: groceries
    borrow: [flowers, clothing]
    holdout: [
      Alpro-Shelf-Soy-Milk, Arla-Lactose-Medium-Fat-Milk, Arla-Sour-Cream, Avocado,
      Brown-Cap-Mushroom, Cucumber, Garlic, God-Morgon-Red-Grapefruit-Juice, Kaiser, Mango,
      Orange-Bell-Pepper, Pink-Lady, Red-Delicious, Solid-Potato, Tropicana-Mandarin-Morning,
      Yellow-Onion
    ]
  - {source: pacs, holdout: [giraffe], borrow: [flowers, clothing]}
  - {source: signs, holdout: ['2', '7'], borrow: [flowers, clothing]}
  - {source: solar, near: [tiles], borrow: [tiles, flowers, clothing]}
  - {source: tiles, holdout: [Crack], borrow: [flowers, clothing]}
