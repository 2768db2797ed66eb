"""What a researcher looks at: slides, models, results, cohorts and what a model has learnt."""
