"""Every neural method on the one engine: recipes, members, their ensemble and fine-tuning."""
