# Tables with a number to predict, from the UCI repository and Luís Torgo's collection, each under its
# authors' names. The held-out column follows the rule of tables.yaml.
# Splits keep together the copies in wine-quality-red, a building's four orientations in energy, the
# ages of one mix in concrete, and the readings with one exhaust vacuum in power-plant.
dataset: public_table
faults: true
datasets:
  # Gerritsma, Onnink and Versluis; 308 rows
  - {file: yacht, target: '6', holdout_column: '2'}
  # Tsanas and Xifara; 768 rows
  - {file: energy, target: '8', holdout_column: '0'}
  # Yeh; 1,030 rows
  - {file: concrete, target: '8', holdout_column: '0'}
  # Cortez et al.; 1,599 rows
  - {file: wine-quality-red, target: '11', holdout_column: '0'}
  # Simonoff; 2,178 rows
  - {file: quake, target: richter, holdout_column: focal_depth}
  # Marine Research Laboratories, Tasmania; 4,177 rows
  - {file: abalone, target: Class_Rings, holdout_column: Length}
  # DELVE; 8,192 rows
  - {file: cpu.act, target: usr, holdout_column: lread}
  # DELVE; 8,192 rows
  - {file: puma8NH, target: thetadd3, holdout_column: theta1}
  # Camacho; 9,517 rows
  - {file: delta.elevators, target: Se, holdout_column: climbRate}
  # Tüfekci and Kaya; 9,568 rows
  - {file: power-plant, target: '4', holdout_column: '0'}
  # Weiss and Indurkhya; 15,000 rows
  - {file: pol, target: foo, holdout_column: f5}
  # Camacho; 16,599 rows
  - {file: elevators, target: Goal, holdout_column: climbRate}
  # Pace and Barry; 20,640 rows
  - {file: cal.housing, target: medianHouseValue, holdout_column: longitude}
