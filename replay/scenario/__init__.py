"""The one runner behind `use`, scenarios, the command line and pytest; the simulated user; the judge."""
