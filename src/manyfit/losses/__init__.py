"""Losses other than the squared one. Each starts from the least-squares fit."""
