# Tables with classes, from the UCI repository through Weka, each under its authors' names.
# The OOD sets follow from rules, and from no result. Of five classes or more, the rarest are held
# out until they make 20 rows and a fortieth of the table. The held-out column is the first number,
# or else the first category, whose held-out part leaves over half of every class.
# colic, segment, spambase and splice repeat rows, and their splits keep the copies together.
# cylinder.bands is split by its timestamp, since the cylinders of one day are alike.
dataset: public_table
faults: true
datasets:
  # Gorman and Sejnowski; 208 rows
  - {file: sonar, label: Class, holdout_column: attribute_1}
  # the Statlog project; 270 rows
  - {file: heart.statlog, label: class, holdout_column: age}
  # da Mota, Barreto and Rocha Neto; 310 rows
  - {file: column3C, label: class, holdout_column: pelvic_incidence}
  # Nakai; 336 rows
  - {file: ecoli, label: class, holdout: [imL, imS, omL, om], holdout_column: gvh}
  # Ilter and Guvenir; 366 rows
  - {file: dermatology, label: class, holdout: ['6'], holdout_column: Age}
  # McLeish and Cecile; 368 rows
  - {file: colic, label: surgical_lesion, holdout_column: rectal_temperature}
  # Congressional Quarterly, and Schlimmer; 435 rows
  - {file: vote, label: Class, holdout_column: water-project-cost-sharing}
  # Evans; 540 rows
  - {file: cylinder.bands, label: band_type, holdout_column: job_number}
  # Siegler; 625 rows
  - {file: balance.scale, label: class}
  # Michalski and Chilausky; 683 rows
  - {file: soybean, label: class, holdout: [herbicide-injury, cyst-nematode], holdout_column: date}
  # Wolberg and Mangasarian; 699 rows
  - {file: breast.w, label: Class, holdout_column: Clump_Thickness}
  # Sterling and Buntine; 898 rows
  - {file: anneal.orig, label: class, holdout: ['1', U], holdout_column: carbon}
  # Aha; 958 rows
  - {file: tic-tac-toe, label: Class, holdout_column: top-left-square}
  # Hofmann; 1,000 rows
  - {file: credit.g, label: class, holdout_column: duration}
  # Lim; 1,473 rows
  - {file: cmc, label: Contraceptive_method_used, holdout_column: Wifes_age}
  # Vision Group, University of Massachusetts; 2,310 rows
  - {file: segment, label: class, holdout: [brickface], holdout_column: region-centroid-col}
  # Towell, Noordewier and Shavlik; 3,190 rows
  - {file: splice, label: Class, holdout_column: attribute_1}
  # Hopkins, Reeber, Forman and Suermondt; 4,601 rows
  - {file: spambase, label: class, holdout_column: word_freq_make}
  # Malerba; 5,473 rows
  - {file: page.blocks, label: class, holdout: ['3', '4', '5'], holdout_column: height}
  # Alpaydin and Kaynak; 5,620 rows
  - {file: optdigits, label: class, holdout: ['0'], holdout_column: input2}
  # Alpaydin and Alimoglu; 10,992 rows
  - {file: pendigits, label: class, holdout: ['3'], holdout_column: input3}
  # Rajkovic, Bohanec and Zupan; 12,960 rows
  - {file: nursery, label: class, holdout: [recommend, very_recom], holdout_column: has_nurs}
  # Slate; 20,000 rows
  - {file: letter, label: class, holdout: [H], holdout_column: x-box}
