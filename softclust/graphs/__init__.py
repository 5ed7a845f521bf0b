"""Nearest neighbours, spanning trees and graph Laplacians."""
