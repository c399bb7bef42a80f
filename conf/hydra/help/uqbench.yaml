app_name: uqbench
header: ""
footer: ""
template: |
  uqbench trains a model with uncertainty, and measures its accuracy, calibration and OOD detection.

    uqbench choose dataset=table dataset.path=FILE dataset.label=COLUMN
                                                      build the best model for your data
    uqbench choose ... dataset.target=COLUMN          the same for a number to predict
    uqbench choose dataset=image_folder dataset.path=DIR
                                                      the same for a folder of photos
    uqbench method=ddu dataset=mnist                  one run
    uqbench -m method=softmax,ddu seed=0,1,2          a sweep, with a leaderboard
    uqbench -m suite=tables_small method=softmax,ddu  the same on many data sets
    uqbench report [OUTPUT_DIR]                       leaderboard and HTML report
    uqbench compare BASELINE CANDIDATE                exit 1 if a method got worse
    uqbench predict RUN_DIR INPUT --out FILE.csv      use a fitted model
    uqbench review RUN_DIR --out FILE.csv             list the labels that look wrong
    uqbench pick POOL --out FILE.csv                  say what to label next
    uqbench ship RUN_DIR --out DIR                    a model that runs without torch
    uqbench drift RUN_DIR INPUT                       exit 1 if new inputs have drifted
    uqbench calibrate RUN_DIR LABELLED --out DIR      new thresholds from fresh labels
    uqbench wrap TABLE --label Y --predictions A,B    sets and flags for your own model
    uqbench export DIR dataset=mnist                  write the splits, for another library
    uqbench score DIR --name NAME dataset=mnist       rank that library's predictions
    uqbench clean [OUTPUT_DIR]                        free the cache

  Choose with GROUP=NAME:

  $APP_CONFIG_GROUPS
  Set any option with KEY=VALUE, such as seed=1, trainer.epochs=20, shift=true, evaluate=val,
  output_dir=PATH or force=true. To list the options of your choices, add --cfg job.
  Each command has its own --help, and --hydra-help explains Hydra's flags.
