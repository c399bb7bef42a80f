# Samples of public sets of short texts, which docs/sweeps.md credits. The OOD sets follow the rules
# of photos.yaml.
dataset: public_texts
datasets:
  - source: banking77
    borrow: [sst5, snips]
    holdout: [
      age_limit, balance_not_updated_after_cheque_or_cash_deposit, card_arrival,
      card_payment_not_recognised, change_pin, declined_cash_withdrawal, exchange_charge,
      fiat_currency_support, lost_or_stolen_card, pending_cash_withdrawal, request_refund,
      top_up_by_card_charge, topping_up_by_card, transfer_timing, virtual_card_not_working
    ]
  - source: clinc
    borrow: [sst5, mpqa]
    holdout: [
      alarm, bill_balance, calendar, car_rental, change_language, cook_time, damaged_card, distance,
      flight_status, gas, how_old_are_you, insurance, jump_start, meal_suggestion, mpg,
      nutrition_info, order_status, plug_type, recipe, replacement_card_duration,
      restaurant_reviews, routing, shopping_list_update, taxes, timer, todo_list_update,
      travel_alert, user_name, what_can_i_ask_you, who_do_you_work_for
    ]
  - source: hwu64
    borrow: [sst5, banking77]
    holdout: [
      alarm_set, calendar_remove, email_addcontact, general_commandstop, general_negate, iot_coffee,
      iot_hue_lightup, lists_remove, play_audiobook, qa_currency, recommendation_events,
      takeaway_order, transport_traffic
    ]
  - {source: mpqa, near: [sst5], borrow: [sst5, banking77, trec]}
  - {source: snips, holdout: [GetWeather], borrow: [sst5, banking77]}
  - {source: sst5, near: [mpqa], borrow: [mpqa, banking77, trec]}
  - {source: trec, holdout: [entity], borrow: [sst5, banking77]}
