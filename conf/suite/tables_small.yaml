# The tables of tables.yaml that have at most 700 rows.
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
